"""Traces as spreadsheets save them are read rightly, or refused with the place and the fix."""

import gzip
import random
import zipfile

import pytest
from support.history import traced

from tpv_oom.admin.reports.trace import read_trace, write_trace
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.learning.observations import Input, Submission

HEADER = "workflow,tool,input_bytes,peak_bytes,runtime_s,requested_bytes\n"
LONG_HEADER = HEADER.replace("\n", ",submitted_at,inputs,parameters,input_count,cores,need_bytes\n")
SEMICOLONS = HEADER.replace(",", ";")
LINE = "rna,Bündel,1234567,12000000000,1234.5,17179869184\n"
PLAIN = HEADER + LINE
ROW = traced("rna", "Bündel", 1234567, 12_000_000_000, 1234.5, 17_179_869_184)

SAVED_AS = {
    "plain": PLAIN,
    "no final newline": PLAIN.rstrip(),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces after commas": PLAIN.replace(",", ", "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "title": "Jobs, March\n\n" + PLAIN,
    "blank rows": HEADER + "\n,,,,,\n" + LINE + " \n,,,,,\n",
    "repeated header": PLAIN + "\ufeff" + HEADER,
    "trailing cells": PLAIN.replace("\n", ",,\n"),
    "exponent": PLAIN.replace("12000000000", "1.2E+10"),
    "exponent with a comma": SEMICOLONS + "rna;Bündel;1234567;1,2E+10;1234,5;17179869184\n",
    "two decimals": HEADER + "rna,Bündel,1234567.00,12000000000.00,1234.50,17179869184.00\n",
    "English thousands": HEADER + 'rna,Bündel,"1,234,567","12,000,000,000","1,234.5","17,179,869,184"\n',
    "German thousands": SEMICOLONS + "rna;Bündel;1.234.567;12.000.000.000;1.234,5;17.179.869.184\n",
    "French thousands": SEMICOLONS + "rna;Bündel;1 234 567;12\u202f000\u202f000\u202f000;1\u00a0234,5;17179869184\n",
    "Swiss thousands": SEMICOLONS + "rna;Bündel;1'234'567;12000000000;1\u2019234.5;17179869184\n",
    "Indian thousands": HEADER + 'rna,Bündel,"12,34,567",12000000000,1234.5,17179869184\n',
    "other columns, order and case": (
        "Requested Bytes,note,TOOL,runtime-s,peak_bytes,input_bytes,workflow\n"
        "17179869184,slow,Bündel,1234.5,12000000000,1234567,rna\n"
    ),
}
REFUSED = {
    "empty": ("", "line 1: there is no header"),
    "no header": (LINE, "line 1: there is no header"),
    "missing column": (PLAIN.replace("peak_bytes", "peak"), "line 1: the header lacks peak_bytes"),
    "column twice": ("tool," + PLAIN, "line 1: there are two columns named tool. Delete one"),
    "short row": (PLAIN + "rna,bwa,1\n", "line 3: the header has 6 cells and this row has 3. Complete"),
    "unquoted decimal comma": (PLAIN.replace(".", ","), "line 2: the header has 6 cells and this row has 7. Quote"),
    "stray quote": (PLAIN + 'rna,"bwa,1,2,3,4\n' + LINE, "line 3: this is not CSV"),
    "totals": (PLAIN + "Total,,1,2,3,4\n", "line 3: tool is empty"),
    "unit": (HEADER + "w,t,1,2 GB,3,4\n", "line 2: peak_bytes '2 GB' is not a number. Write digits"),
    "nan": (HEADER + "w,t,1,2,nan,4\n", "line 2: runtime_s 'nan' is not a number"),
    "time of day": (HEADER + "w,t,1,2,0:20:34,4\n", "line 2: runtime_s '0:20:34' is not a number"),
    "negative": (HEADER + "w,t,-1,2,3,4\n", "line 2: input_bytes '-1' is negative"),
    "huge": (HEADER + "w,t,1,1e400,3,4\n", "line 2: peak_bytes '1e400' is too large"),
    "gigabytes": (HEADER + "w,t,1,2,3,3.8\n", "line 2: requested_bytes '3.8' is not a whole number of bytes"),
    "ambiguous": (SEMICOLONS + "w;t;1;2;1,234;4\n", "line 2: runtime_s '1,234' could mean 1.234 or 1234. Save"),
    "two decimal marks": (
        SEMICOLONS + "w;t;1;2;1,5;4\nw;t;1;2;1.5;4\n",
        "line 3: runtime_s '1.5' does not have the decimal comma that '1,5' implies",
    ),
    "a date that is ambiguous": (LONG_HEADER + "w,t,1,2,3,4,01/02/2025 14:00\n", "line 2: submitted_at '01/02/2025"),
    "a spreadsheet's day number": (LONG_HEADER + "w,t,1,2,3,4,45688.58\n", "line 2: submitted_at '45688.58' is not"),
    "inputs as a list": (LONG_HEADER + "w,t,1,2,3,4,,[1]\n", "line 2: inputs '[1]' is not JSON of the form"),
    "parameters cut short": (LONG_HEADER + "w,t,1,2,3,4,,,{\n", "line 2: parameters '{' is not JSON of the form"),
    "after a title and a cell of two lines": ("Jobs\n" + HEADER + '"a\nb",t,1,2,3,4\nw,t,x,2,3,4\n', "line 5: input"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.csv"


def read(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return list(read_trace(path))


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_spreadsheets_form_is_read(path, form):
    assert read(path, SAVED_AS[form]) == [ROW]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_an_encoding_is_recognised(path, encoding):
    assert read(path, PLAIN, encoding) == [ROW]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_file_of_mixed_encodings_is_read(path, start):
    path.write_bytes(start + PLAIN.encode() + LINE.encode("cp1252") + b"w,\x81,1,2,3,4\n")
    assert [row.peak_bytes for row in read_trace(path)] == [ROW.peak_bytes, ROW.peak_bytes, 2]


@pytest.mark.parametrize(
    "time",
    [
        "2025-01-31T14:00:00",
        "2025-01-31 14:00",
        "2025-01-31T14:00:00.0Z",
        "2025/01/31 15:00:00+01:00",
        "31.01.2025 14:00",
        "1/31/2025 2:00 PM",
        "31 Jan 2025 14:00",
    ],
)
def test_the_further_columns_are_read_and_written(path, time):
    cells = f'{time},"{{""reads"":{{""bytes"":5,""format"":""bam""}}}}","{{""k"":31}}",1,8,2'
    [row] = read(path, f"{LONG_HEADER}w,t,1,2,3,4,{cells}\n")
    assert row.need_bytes == 2
    assert row.submission == Submission({"reads": Input(5, "bam")}, {"k": 31}, 1, 1738332000, 8)
    with path.open("w", newline="") as file:
        write_trace([row], file)
    assert list(read_trace(path)) == [row]


def test_an_empty_number_is_unknown(path):
    assert read(path, HEADER + ",t,,,,\n") == [traced("", "t", None, None, None, None)]


@pytest.mark.parametrize(("later", "runtime_s"), [("2,5", 1.234), ("2.5", 1234)])
def test_a_later_cell_settles_an_ambiguous_one(path, later, runtime_s):
    assert read(path, f"{SEMICOLONS}w;t;1;2;1,234;4\nw;t;1;2;{later};4\n")[0].runtime_s == runtime_s


def test_a_point_between_commas_is_a_decimal_point(path):
    assert read(path, HEADER + "w,t,1,2,1.234,4\n")[0].runtime_s == 1.234


@pytest.mark.parametrize("form", REFUSED)
def test_a_doubtful_file_is_refused_with_its_name_and_line(path, form):
    text, message = REFUSED[form]
    with pytest.raises(InputError) as refusal:
        read(path, text)
    assert str(refusal.value).startswith(f"{path}, {message}")


def test_a_workbook_is_refused_whatever_its_name(path):
    with zipfile.ZipFile(path, "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(InputError, match=r"trace\.csv: .*\.xlsx.* Save the sheet as CSV"):
        list(read_trace(path))


def test_a_compressed_trace_is_refused(path):
    path.write_bytes(gzip.compress(PLAIN.encode()))
    with pytest.raises(InputError, match="Unpack it with gunzip"):
        list(read_trace(path))


def test_a_written_name_is_no_formula(path):
    with path.open("w", newline="") as file:
        write_trace([traced("=1+1", "@cmd", 1, 2, 3.5, None)], file)
    assert path.read_text() == LONG_HEADER + "'=1+1,'@cmd,1,2,3.5,,,{},{},,,\n"


@pytest.mark.parametrize("seed", range(10))
def test_what_is_written_is_read_back(path, seed):
    chance = random.Random(seed)

    def name():
        return "".join(chance.choices("ab=+-@'\",;|\t\r\n é字", k=chance.randrange(6))).strip() + "x"

    def size():
        return chance.choice([None, 0, chance.randrange(2**62)])

    rows = [
        traced(name(), name(), size(), size(), chance.choice([None, 1.234, chance.lognormvariate(0, 8)]), size())
        for _ in range(100)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        assert write_trace(rows, file) == len(rows)
    assert list(read_trace(path)) == rows


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(path, seed):
    chance, refusals = random.Random(seed), []
    for _ in range(60):
        data = bytearray(chance.choice(list(SAVED_AS.values())).encode(chance.choice(["utf-8", "utf-16"])))
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice([*b'\0\r\n",;.e-', chance.randrange(256)])
        path.write_bytes(data)
        try:
            list(read_trace(path))
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert all(refusal.startswith(f"{path}, line ") for refusal in refusals)
