import math

from strop.cli.bench.footprint import Footprint
from strop.cli.bench.results import FORMATS, Measured, Result
from strop.tuning.race import Ratio

UNTUNED = Measured.of(Footprint(0.15, 90_000_000), [n / 1000 for n in range(101)])
RESULT = Result("a|b.tflite", ["CpuAcc"], "a processor", "rapid", 3, UNTUNED, UNTUNED, Ratio(1.2, 1.1, 1.3))


def test_the_table_and_markdown_hold_the_same_figures():
    table, markdown = (FORMATS[name]([RESULT], ["A note."]).splitlines() for name in ("table", "markdown"))
    assert " ".join(table[2].split()) == "tuned 150 50.000 90.000 99.000 90 1.20x (1.10 to 1.30)"
    assert markdown[2] == r"| a\|b.tflite | untuned | 150 | 50.000 | 90.000 | 99.000 | 90 |  |"
    assert table[-1] == markdown[-1] == "A note."


def test_too_few_runs_give_no_interval():
    result = RESULT._replace(speedup=Ratio(1.2, 0, math.inf))
    assert "too few runs" in FORMATS["table"]([result], [])
    assert '"speedup_interval": null' in FORMATS["json"]([result], [])
