from bench.compare.figures import Race, Sizes, Times, scale_to, summarise
from bench.console import MIB, markdown_table


def sizes(mib):
    return Sizes(0, [mib * MIB, (mib + 2) * MIB], (mib + 5) * MIB, (mib - 1) * MIB)


def test_sizes_are_medians_above_the_origin():
    figures = summarise([sizes(90), sizes(20), sizes(19)], 10 * MIB, [Times(1, 1, 1)])
    assert figures.series_mib == [10, 12]
    assert (figures.between_mib, figures.peak_mib, figures.idle_mib) == (11, 15, 9)


def test_times_keep_the_median_ratio_however_fast_each_race_ran():
    races = [
        Race(Times(1, 1, 1), Times(9, 1, 2)),
        Race(Times(10, 10, 10), Times(20, 30, 5)),
        Race(Times(100, 100, 100), Times(100, 400, 25)),
    ]
    figures = summarise([sizes(1)], 0, [scale_to(Times(3, 2, 1), race) for race in races])
    assert (figures.seconds, figures.cpu_seconds, figures.p99_seconds) == (3 * 2, 2 * 3, 1 * 0.5)
    assert figures.seconds_by_round == [27, 6, 3]


def test_a_pass_has_its_total_and_its_99th_percentile():
    assert Times.of(range(300, 0, -1), 7) == Times(45150, 7, 298)


def test_tables_are_markdown_with_aligned_columns():
    assert markdown_table(["Setup", "MiB"], [["jemalloc", "7"]]).splitlines() == [
        "| Setup    |  MiB |",
        "| -------- | ---: |",
        "| jemalloc |    7 |",
    ]
