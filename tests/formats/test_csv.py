import pytest

from accelbench_provider import SpecError
from accelbench_provider.formats import read_file, read_results
from accelbench_provider.results.importing.dates import read_times

CLEAN = "time,name,value\n2026-01-02,caf\xe9,1234.5\n2026-01-13,b,0.25\n"


def read(text, encoding="utf-8"):
    return read_file(text.encode(encoding), "f", read_times).measurements()


def test_a_plain_history_is_read_as_it_stands():
    assert [(m.time, m.name, m.value, m.better) for m in read(CLEAN)] == [
        ("2026-01-02T00:00:00.000+00:00", "caf\xe9", 1234.5, None),
        ("2026-01-13T00:00:00.000+00:00", "b", 0.25, None),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_encodings_and_line_endings_change_nothing(encoding, ending):
    assert read(CLEAN.replace("\n", ending), encoding) == read(CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        f'[Draft] "Nightly, by name\n,,\n\n{CLEAN}\n,,\n',
        CLEAN.replace("\n2026-01-13", "\n\n# moved\ntime,name,value\n2026-01-13").rstrip(),
        "sep=;\nDate;NAME;Value;\n02.01.2026;caf\xe9;1.234,5;\n13.01.2026;b;0,25;\n",
        'Value, Benchmark , Timestamp\n"1,234.5", caf\xe9, 1/2/2026\n.25, "b" , 1/13/26\n',
        "time\tname\tvalue\n2/1/2026\tcaf\xe9\t1\xa0234,5\n13/1/2026\tb\t2,5e-1\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_as_a_clean_one(text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-03-14T15:09:00Z",
        "2026-03-14 17:09+02:00",
        "2026-03-14 17:09 UTC+2",
        "2026/03/14 15:09",
        "20260314_150900",
        "14.03.2026 15:09:00",
        "3/14/2026 3:09 PM",
        "Sat, 14 Mar 2026 10:09:00 -0500",
        "Sat Mar 14 15:09:00 UTC 2026",
        "March 14th, 2026 at 3:09pm",
        "14 Mar 2026 3:09 p.m.",
        "14-Mar-26 15:09",
        "20260314150900",
        "1773500940",
        "1773500940000",
        "46095.63125",
    ],
)
def test_each_spelling_of_a_time_means_the_same(spelling):
    assert read(f'time,name,value\n"{spelling}",a,1')[0].time == "2026-03-14T15:09:00.000+00:00"


@pytest.mark.parametrize(
    "cell",
    [
        "14 Mar",
        "March 2026",
        "15:09",
        "260314",
        "01 02 2026",
        "2026-03-14 15:09 CST",
        "2026-03-14 15-09-07",
    ],
)
def test_a_date_that_would_need_a_guess_is_refused(cell):
    with pytest.raises(SpecError, match=r"^f:2: .*is not a date"):
        read(f"time,name,value\n{cell},a,1\n")


def test_a_day_first_column_does_not_reorder_dates_that_start_with_the_year():
    found = read("time,name,value\n13/01/2026,a,1\n2026/03/04,a,1\nSun 01/02/2026,a,1\n")
    assert [m.time[:10] for m in found] == ["2026-01-13", "2026-03-04", "2026-02-01"]


def test_the_runner_reads_no_dates_but_still_tells_their_rows_apart():
    found = read_results(b"time,name,value\n01/02/2026,a,1\n02/02/2026,a,2\n", "f")
    assert [(m.time, m.process, m.value) for m in found] == [(None, 0, 1), (None, 0, 2)]


def test_a_unit_may_be_in_the_heading_a_column_or_the_cell():
    texts = ("name,Value (ms)\na,5", "name,value,unit\na,5,ms.", "name,value\na,5\xa0ms")
    assert {(m.value, m.unit) for text in texts for m in read(text)} == {(0.005, "s")}


def test_words_in_place_of_a_value_become_statuses():
    found = read("name,value\na,err\nb,Timed out\nc,OOM\nd,N/A\ne,\nf,-1\ng,inf\nh,#DIV/0!\n")
    assert [m.status for m in found] == [
        "failed",
        "timeout",
        "oom",
        *["skipped"] * 2,
        *["failed"] * 3,
    ]
    assert {m.value for m in found} == {None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,name,value\n1/1/2026,a,1\n01/02/2026,a,1\n", "3: '01/02/2026' is ambiguous"),
        ("time,name,value\nSun 01/02/2026,a,1\n", "2: 'Sun 01/02/2026' is ambiguous"),
        ("time,name,value\n13/1/2026,a,1\n1/13/2026,a,1\n", "3: .*day and month differently"),
        ("time,name,value\n2026-02-30,a,1\n", "2: '2026-02-30' is not a date"),
        ("time,name,value\n2026-02-03,a,1\n,a,1\n", "3: .*has no time"),
        ("name;value\na;7\nb;1.234\n", "3: '1.234' is ambiguous.*1,234 or 1234"),
        ('name,value\na,"1,234"\n', "2: '1,234' is ambiguous"),
        ("name;value\na;1,5\nb;2.5\n", "3: .*different decimal marks"),
        ("name,value\na,1,5\n", "2: .*3 cells.*decimal comma"),
        ("Title\n\nname,value\na,1\n\nb,1..2\n", "6: the value '1..2' is not a number"),
        ("name,value\na,1O\n", "2: the value '1O' is not a number"),
        ('name,value\n"a\nb",1\nc', "4: .*cut off"),
        ("name,value\na,1\nb,", "3: .*cut off"),
        ('name,value\na,1\n"b,2\nc,3\n', "3: .*cut off"),
        ("name,value,Value\na,1,2\n", "1: two columns"),
        ("time,name\n2026-01-01,a\n", "1: .*name and value"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_line_and_why(text, message):
    with pytest.raises(SpecError, match=f"^f:{message}"):
        read(text)


def test_text_in_another_encoding_is_refused_and_not_garbled():
    with pytest.raises(SpecError, match=r"^f:2: .*Save it as UTF-8"):
        read(CLEAN, "cp1252")


def test_a_batch_size_may_have_its_thousands_grouped():
    found = read("name;value;Batch size\na;1;2.048\nb;1;2 048\nc;1;8.0\nd;1;-1\n")
    assert [m.batch_size for m in found] == [2048, 2048, 8, None]


def test_too_many_rows_are_refused_before_they_are_read():
    with pytest.raises(SpecError, match="limit of 3,000,000"):
        read("name,value\n" + "a,broken\n" * 3_000_001)


@pytest.mark.parametrize("stamp", ["2026031415", "202603141500", "20260314150000", 202603141500])
def test_a_date_and_time_without_separators_is_not_read_as_unix_time(stamp):
    assert read_times([stamp]) == ["2026-03-14T15:00:00.000+00:00"]
