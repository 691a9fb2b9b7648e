"""Choosing rows, codes for missing values, rows of units, and encodings. All values are synthetic."""

import pytest

from calibra import InputError
from calibra.study.data import Data

DOSES = "ID,TIME,DV,EVID,MDV\n1,0,0,1,1\n1,1,7.5,0,0\n1,2,0,0,1\n2,1,6.5,0,0\n"


@pytest.fixture
def read(tmp_path):
    def values(text, encoding="utf-8", **keys):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        seen = Data(file=tmp_path / "data.csv", **keys).read(())
        return [(cell.output, row, value) for cell, row, value in zip(seen.cell, seen.row, seen.value, strict=True)]

    return values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_encoding_gives_the_same_names(read, encoding, end):
    assert read(f"time;Größe €{end}1;2,5{end}", encoding) == [("Größe €", 2, 2.5)]


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        (DOSES, {"where": {"MDV": 0}}, [("DV", 3, 7.5), ("DV", 5, 6.5)]),
        (DOSES, {"where": {"mdv": "0", "ID": [2, 3]}}, [("DV", 5, 6.5)]),
        ("time,a,flag\n1,2,A\n2,Ice,P\n", {"where": {"flag": "a"}}, [("a", 2, 2)]),
        ("time,a\n1,-999.000\n2,ICE\n3,5\n", {"missing": [-999, "Ice"]}, [("a", 4, 5)]),
        ("time,a,sd\n1,2,-999\n", {"missing": [-999]}, [("a", 2, 2)]),
        ("time,a\n1,1\n2,2\n3,999\n", {"missing": []}, [("a", 2, 1), ("a", 3, 2), ("a", 4, 999)]),
        ("time,a\n1,-500\n2,-999\n3,10\n", {}, [("a", 2, -500), ("a", 3, -999), ("a", 4, 10)]),
        ("time,a\nh,m3/s\n1,2\n", {}, [("a", 3, 2)]),
        ("time,a,note\n(s),1/s,\n,Avg,\n1,2,x\n", {"missing": []}, None),
        ("site,time,a\n5s,14n,14n\nx,1,2\n", {}, [("a", 3, 2)]),
    ],
)
def test_rows(read, text, keys, expected):
    assert read(text, **keys) == (expected or [("a", 4, 2)])


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (DOSES, {"ignore": ["EVID", "MDV"]}, "column EVID.*where"),
        (DOSES, {"where": {"ID": 1}}, "column EVID.*where"),
        (DOSES, {"where": {"EVID": 0}}, r"column MDV.*where = \{ MDV = 0 \}"),
        (DOSES, {"where": {"MDV": 7}}, "keeps no row. The column MDV holds 1, 0"),
        (DOSES, {"where": {"CMT": 1}}, "no column CMT"),
        ("time,a\n1,5\n2,9000\n3,-999\n", {}, r"row 4: -999 lies far.*missing = \[-999\]"),
        ("time,a\n1,5\n2,9999\n3,6\n4,-99\n", {}, r"row 3.*missing = \[-99, 9999\]"),
        ("time,a\n1,5\n2,-9999\n3,6\n4,-999\n", {"missing": [-999]}, r"row 3.*missing = \[-999, -9999\]"),
    ],
)
def test_doubtful_rows_are_refused(read, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, **keys)
