import re
import zipfile

import openpyxl
import pytest
from openpyxl.worksheet.formula import ArrayFormula

from calibra import InputError
from calibra.study.data import Data


def read_workbook(folder, rows, *, stored, awaits_calculation):
    """Read a workbook whose formulas all have this stored result. XlsxWriter stores 0, and awaits calculation."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "plain.xlsx")
    with zipfile.ZipFile(folder / "plain.xlsx") as plain, zipfile.ZipFile(folder / "data.xlsx", "w") as changed:
        for name in plain.namelist():
            text = re.sub(r"<v ?/>|<v></v>", f"<v>{stored}</v>", plain.read(name).decode())
            changed.writestr(name, text if awaits_calculation else text.replace('fullCalcOnLoad="1"', ""))
    return Data(file=folder / "data.xlsx").read(())


@pytest.mark.parametrize(
    ("rows", "cell"),
    [
        ([["time", "a"], [1, 2], [2, "=B2*2"]], "B3"),
        ([["time", "a"], ["=1", "=2"]], "A2"),
        ([["time", "a"], [1, 2], ["=A2+1", 3]], "A3"),
        ([["time", "a", "group"], [1, 2, "=A2"]], "C2"),
        ([["time", '="a"'], [1, 2]], "B1"),
        ([["time", "a", "b"], [1, 2, ArrayFormula("C2:C3", "=B2:B3*2")], [2, 3, 0]], "C2"),
        ([["time", "notes", "a"], [1, ArrayFormula("B2:C2", "=A2*{1,2}"), 0]], "C2"),
    ],
)
@pytest.mark.parametrize("stored", [0, ""])
def test_a_formula_that_was_never_computed_is_refused(tmp_path, rows, cell, stored):
    with pytest.raises(InputError, match=rf"data\.xlsx.*in cell {cell}, that was never computed.*recalculate"):
        read_workbook(tmp_path, rows, stored=stored, awaits_calculation=True)


@pytest.mark.parametrize(("stored", "awaits_calculation"), [(0, False), (4, False), (4, True)])
def test_computed_formulas_and_plain_zeros_are_read(tmp_path, stored, awaits_calculation):
    rows = [["time", "a"], [1, 0], [2, "=B2*2"]]
    assert read_workbook(tmp_path, rows, stored=stored, awaits_calculation=awaits_calculation).value.tolist() == [
        0,
        stored,
    ]


def read_header(header, **keys):
    names = header.split(",")
    return Data(table=[names, ["size" if name == "output" else 1.0 for name in names]], **keys).read(())


@pytest.mark.parametrize(
    "header",
    [
        "size (mm),size (cm)",
        "size [mM],size [mm]",
        "size (1),size (2)",
        "size,size (fitted)",
        "size rep1 (mm),size rep2 (cm)",
        "output,value (mm),value (cm)",
        "output,rep1 (mm),rep2 (cm)",
    ],
)
def test_columns_that_differ_in_their_brackets_are_not_replicates(header):
    with pytest.raises(InputError, match=re.escape(" and ".join(header.split(",")[-2:]) + " differ")):
        read_header(header)


@pytest.mark.parametrize(
    "header",
    [
        "size (mm),size_sd (cm)",
        "size (mm),SD (cm)",
        "size (mm),size (cm) sd",
        "size,sd (%)",
        "output,value (g),sd (mg)",
    ],
)
def test_noise_in_another_unit_is_refused(header):
    with pytest.raises(InputError, match=re.escape(header.split(",")[-1] + " is not in the unit of")):
        read_header(header)


@pytest.mark.parametrize(
    ("header", "count"),
    [
        ("size (mm),size [mm],sd (mm)", 2),
        ("size (µm),size (μm),size_sd", 2),
        ("size (rep 1),size (rep 2),sd", 2),
        ("size (mm),size (sd)", 1),
        ("size （mm）,size_sd", 1),
        ("size (mm),SD (size)", 1),
        ("size (mm),sd (log)", 1),
        ("x[0] (mm),x[0]_sd", 1),
    ],
)
def test_columns_in_one_unit_are_read(header, count):
    assert read_header(header).sd.tolist() == [1] * count


def test_renaming_settles_what_brackets_leave_open():
    assert len(read_header("size (1),size (2)", columns={"size (1)": "size rep1", "size (2)": "size rep2"})) == 2


@pytest.mark.parametrize("entry", ["5-10", "5-100", "1.5-100", "1.5+100"])
def test_a_range_among_measurements_is_no_fortran_number(entry):
    with pytest.raises(InputError, match=r"row 3, column a: .* is not a number"):
        Data(table={"a": [1, entry]}).read(())
