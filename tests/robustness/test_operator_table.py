from strop.importers.onnx.operators import LOWERINGS
from tests.support.operator_table import PAGE, mark_of, page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python -m tests.support.operator_table"


def test_operators_without_a_formula_are_marked():
    marks = [mark_of(LOWERINGS[name].function) for name in ("Conv", "Softmax", "TopK", "NonZero", "Det")]
    assert marks == ["", "", "‡", "‡", "†"]
