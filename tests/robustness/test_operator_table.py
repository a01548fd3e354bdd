from strop.importers.onnx.operators import LOWERINGS
from tests.support.operator_table import PAGE, may_be_interpreted, page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python -m tests.support.operator_table"


def test_operators_without_a_formula_are_marked():
    marked = [name for name in ("Conv", "Softmax", "TopK", "LSTM") if may_be_interpreted(LOWERINGS[name].function)]
    assert marked == ["TopK", "LSTM"]
