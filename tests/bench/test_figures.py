from bench.compare.figures import Round, summarise
from bench.console import MIB, markdown_table


def test_sizes_are_medians_above_the_origin_and_times_are_the_least():
    def one_round(mib, seconds):
        sizes = [mib * MIB, (mib + 2) * MIB]
        return Round(0, sizes, (mib + 5) * MIB, (mib - 1) * MIB, [seconds, 2 * seconds], seconds)

    figures = summarise([one_round(90, 2), one_round(20, 3), one_round(19, 1)], 10 * MIB)
    assert figures.series_mib == [10, 12]
    assert (figures.between_mib, figures.peak_mib, figures.idle_mib) == (11, 15, 9)
    assert (figures.seconds, figures.cpu_seconds, figures.p99_seconds) == (3, 1, 2)
    assert figures.seconds_by_round == [6, 9, 3]


def test_tables_are_markdown_with_aligned_columns():
    assert markdown_table(["Setup", "MiB"], [["jemalloc", "7"]]).splitlines() == [
        "| Setup    |  MiB |",
        "| -------- | ---: |",
        "| jemalloc |    7 |",
    ]
