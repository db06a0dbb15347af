"""A table gives the numbers that its clean form would, or is refused with its row."""

import io
import random
from contextlib import suppress

import numpy as np
import pytest

from gridwarp import InvalidInputError
from gridwarp.contract.chains import ChainOptions
from gridwarp.contract.options import ReprojectOptions, ResizeOptions, TransformOptions
from tests.service.forms import post, result_of

BOXES = (10.5, 20, 200, 220), (100, 50.25, 300, 230)
POINTS = (10.5, 20), (100, 50.25)
MATRIX = 0.9, 0, 5, 0, 0.9, -0.5
ANGLES = 10.5, -20
_SCHEMAS = {
    "boxes": (ResizeOptions, {"width": 4}),
    "points": (ChainOptions, {"steps": '{"op": "resize", "width": 4}'}),
    "to_points": (TransformOptions, {"points": POINTS}),
    "matrix": (TransformOptions, {}),
    "rotate": (TransformOptions, {}),
    "rotation": (ReprojectOptions, {}),
}


def read(option, given):
    schema, others = _SCHEMAS[option]
    return getattr(schema.parse(others | {option: given}), option)


def savetxt(rows, **how):
    np.savetxt(file := io.StringIO(), rows, **how)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "left;top;right;bottom\r\n10,5;20;200;220\r\n\r\n100;50,25;300;230\r\n",
        "10,5;20;200;220;\r;;;;\r100;50,25;300;230;",
        "sep=;\n10,5;20;200;220\n100;50,25;300;230\n",
        "10,5\t20\t200\t220\n100\t50,25\t300\t230\n",
        '"10,5","20","200","220"\n"100","50,25","300","230"\n',
        "[Run 7], 2024\n\nX Min (px), Y Min (px), X Max (px), Y Max (px)\n"
        "10.5, 20, 200, 220\n100, 50.25, 300, 230\n",
        "Faces;;;;\n;;;;\n;10,5;20;200;220\n;100;50,25;300;230\n",
        ",0,1,2,3\n0,10.5,20.0,200.0,220.0\n1,100.0,50.25,300.0,230.0\n",
        ",ymin,xmin,ymax,xmax,confidence,name\n"
        '3,20,10.5,220,200,0.9,"cat; ""Tom"",\nasleep"\n7,50.25,100,230,300,,left\n',
        "filename,width,height,xmin,ymin,xmax,ymax\n"
        "#1.jpg,640,480,10.5,20,200,220\n#1.jpg,640,480,100,50.25,300,230\n",
        'name,l,t,r,b\n"a\nb",10.5,20,200,220\nc,100,50.25,300,230\nTotal,110.5,70.25,500,450\n',
        "name,l,t,r,b\ndate,10.5,20,200,220\ntotal,100,50.25,300,230\n",
        "x0,y0,x1,y1\n10.5,20,200,220\nx0,y0,x1,y1\n100,50.25,300,230\n",
        "#,x1,y1,x2,y2\n1,10.5,20,200,220\n2,100,50.25,300,230\n",
        "   x1     y1   x2   y2\n0  10.5  20  200  220\n1  100  50.25  300  230\n",
        "bb_left,bb_top,bb_width,bb_height\n10.5,20,189.5,200\n100,50.25,200,179.75\n",
        "class cx cy w h\n0 105.25 120 189.5 200\n1 200 140.125 200 179.75\n",
        " ,X,Y,BX,BY,Width,Height\n1,99,99,10.5,20,189.5,200\n2,99,99,100,50.25,200,179.75\n",
        savetxt(BOXES, header="Faces\nleft,top,right,bottom", footer="2 in all"),
        savetxt(BOXES, header="x1 y1 x2 y2", delimiter=","),
        savetxt(BOXES, header="boxes"),
    ],
)
def test_boxes_as_saved(text):
    assert read("boxes", text) == BOXES
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        assert read("boxes", text.encode(encoding)) == BOXES


@pytest.mark.parametrize(
    ("option", "text", "meant"),
    [
        ("boxes", "left,top,right,bottom,score\n", ()),
        ("boxes", "left,top,right,bottom\n10.5,20,200,220", BOXES[0]),
        ("boxes", "10,5;20;200;220", BOXES[0]),
        ("boxes", "\ufeff[0, 0, 4, 4]", (0, 0, 4, 4)),
        ("boxes", "\u22121;1,125;1.200,5;1\u202f300\n", (-1, 1.125, 1200.5, 1300)),
        ("boxes", "1,5;2;1.200;4\n", (1.5, 2, 1200, 4)),
        ("boxes", "1.125;2.5;3;4\n", (1.125, 2.5, 3, 4)),
        ("points", "y,x,score\n20,10.5,1\n50.25,100,1\n", POINTS),
        ("points", "row;col\n20;10,5\n50,25;100\n", POINTS),
        ("points", "row,x,y\n1,10.5,20\n2,100,50.25\n", POINTS),
        ("points", "index,axis-0,axis-1\n0,20,10.5\n1,50.25,100\n", POINTS),
        ("points", "index,axis-0,axis-1,axis-2\n0,3,2,1\n", ((1, 2, 3),)),
        ("points", "z,y,x\n3,2,1\n", ((1, 2, 3),)),
        ("to_points", "x;y\n10,5;20,0\n100,0;50,25\n", POINTS),
        ("matrix", "Shift\n0,9;0;5\n0;0,9;-0,5\n", MATRIX),
        ("matrix", "0,9\t0\t5\n0\t0,9\t-0,5\n", MATRIX),
        ("matrix", ",a,b,c\nx,0.9,0,5\ny,0,0.9,-0.5\n", MATRIX),
        ("matrix", "m00,m10,m01,m11,m02,m12\n0.9,0,0,0.9,5,-0.5\n", MATRIX),
        (
            "matrix",
            "frame,h11,h12,h13,h21,h22,h23\n0,1,0,5,0,1,6\n1,1,0,7,0,1,8\n",
            (((1, 0, 5), (0, 1, 6)), ((1, 0, 7), (0, 1, 8))),
        ),
        ("rotation", "0,6;-0,8;0\n0,8;0,6;0\n0;0;1\n", ((0.6, -0.8, 0), (0.8, 0.6, 0), (0, 0, 1))),
        ("rotate", "Winkel\n10,5\n-20\n", ANGLES),
        ("rotate", "frame;Angle (deg)\n0;10,5\n1;-20\n", ANGLES),
        ("rotate", ",0\n0,10.5\n1,-20\n", ANGLES),
        ("rotate", "angle\n10,5\n", 10.5),
        ("rotate", f"angle_rad\n{np.pi}\n0\n", (180, 0)),
    ],
)
def test_tables_as_saved(option, text, meant):
    assert read(option, text) == meant


@pytest.mark.parametrize(
    ("option", "text", "meant"),
    [
        *(
            ("matrix", text, (1, 0, 5, 0, 1, 0))
            for text in ("1,0,5;0,1,0", "[1 0 5; 0 1 0]", "1,0,5;\n0,1,0", "1,0,5,\n0,1,0")
        ),
        ("matrix", '"1,0,5"\n"0,1,0"', (1, 0, 5, 0, 1, 0)),
        ("matrix", "0,1,2\n1,0,5", (0, 1, 2, 1, 0, 5)),
        ("points", "20,15;40,30", ((20, 15), (40, 30))),
        ("points", "(20, 15)\n(40, 30)", ((20, 15), (40, 30))),
        ("points", "0.0,1\n0.5,0.5", ((0, 1), (0.5, 0.5))),
        ("boxes", "0,0,8,8;1.5,2,9,9", ((0, 0, 8, 8), (1.5, 2, 9, 9))),
        ("boxes", "100,200 300,400", (100, 200, 300, 400)),
        ("boxes", "[[0, 0, 0.5, 0.5]]", ((0, 0, 0.5, 0.5),)),
        ("rotate", "10,5", (10, 5)),
        ("rotate", "0\n180", (0, 180)),
        ("rotate", " 12 ", 12),
    ],
)
def test_typed_text_means_the_same_in_a_file(option, text, meant):
    assert read(option, text) == read(option, f"{text}\r\n".encode()) == meant


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("boxes", "Faces\nx,y,w,h\n1,2,30,40\n", "row 2, 'x,y,w,h'.*left and top.*cx and cy"),
        ("boxes", "# x y w h\n1,2,30,40\n", "row 1.*left and top"),
        ("boxes", "links;oben;Breite;Höhe\n1;2;30;40\n", "row 1.*names no boxes"),
        ("boxes", "cx,cy,w,h\n0.5,0.5,0.2,0.3\n", "row 2.*fractions"),
        ("boxes", "0.1 0.1 0.5 1.002\n", "row 1.*fractions"),
        ("boxes", "0 0.5 0.5 0.2 0.3\n", "row 1.*5 numbers.*in pixels"),
        ("boxes", "cx,cy,w,h,angle\n5,5,2,2,30\n", "rotated"),
        ("boxes", "x1,y1,x2,y2,x3,y3,x4,y4\n0,0,9,0,9,9,0,9\n", "more than two corners"),
        ("boxes", "width,height,left,top,w,h\n64,48,1,2,3,4\n", "both `width` and `w`"),
        ("boxes", "x1,y1,x2,y2,x2\n1,2,3,4,5\n", "two columns for `x2`"),
        ("boxes", "x1,y1,x2,y2\n10,5,20,200,220\n", "row 1 has 4 columns, and row 2 has 5"),
        ("boxes", "x1,y1,x2,y2\n\n1,,3,4\n", "row 3, column 2 is empty"),
        ("boxes", "1O,20,30,40\n1,2,3,4\n", "row 1, column 1 is '1O'"),
        ("boxes", "1,2,3,4\n#N/A,2,3,4\n", "row 2, column 1 is '#N/A'"),
        ("boxes", "1,2,3,4\n1,2,3\n", "rows 1 and 2 .* 4 and 3 cells"),
        ("boxes", 'x1,y1,x2,y2,name\n1,2,3,4,"a\n1,2,3,4,b\n', "row 2 has a stray quote"),
        ("boxes", "0,1,2,3\n10,20,30,40\n", "row 1.*pandas"),
        ("boxes", "10;20;1.200;220\n", "row 1 has 1.200.*Write 1.2000 or 1200"),
        ("boxes", '10,20,"1,200",220\n', "row 1 has 1,200"),
        ("boxes", "No faces found\n", "does not start with a header or numbers"),
        ("points", "10,5;20,5\n30,5;40,5\n", "commas in row 1.*Add a header"),
        ("points", "x,y\n0.5,0.25\n", "fractions"),
        ("points", "10px,20px\n30,40\n", "row 1"),
        ("points", "x,y\n1,2\n3,inf\n", r"not inf at index \[1, 1\]"),
        ("rotate", "frame\n0\n1\n", "one column of angles"),
        ("points", "lon,lat\n8,50\n", "row 1.*names no points"),
        ("matrix", "1,0\n0,1\n5,5\n", "3 rows of 2"),
        ("matrix", "0,9 0 5\n0 0,9 0,5\n", "commas in row 1"),
        ("matrix", "a,b,c,d,tx,ty\n1,0,0,1,5,6\n", "order open"),
        ("rotate", "10°\n20\n", "row 1"),
        ("rotate", "0,10\n1,20\n", "2 rows of 2"),
        pytest.param("points", "x,y\n" + "2,3\n" * 65_537, "131,072", id="many"),
    ],
)
def test_refusal_names_the_row_and_the_cause(option, text, words):
    with pytest.raises(InvalidInputError, match=f"`{option}`: .*{words}"):
        read(option, text)


def test_a_data_frame_is_read_by_its_names():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(BOXES, columns=["xmin", "ymin", "xmax", "ymax"]).assign(name="cat")
    assert read("boxes", frame.iloc[:, ::-1]) == read("boxes", pandas.DataFrame(BOXES)) == BOXES


def test_a_long_cell_is_cut_short():
    with pytest.raises(InvalidInputError, match="row 2, column 1") as refusal:
        read("points", "x,y\n" + "a" * 10_000 + ",2\n")
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("option", _SCHEMAS)
def test_jumbled_text_gives_numbers_or_a_refusal(option):
    pieces = [*',,;;\t\n\n\n\r"# \x000', "1,5", "2.5", "30", "x", "y", "angle", "sep=;", "1e999"]
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randrange(1, 12)))
        with suppress(InvalidInputError):
            assert np.isfinite(read(option, text.encode())).all()


def test_a_detectors_long_file_is_taken_up_to_a_mebibyte(server):
    header, row = b"name,xmin,ymin,xmax,ymax,score\n", b"traffic light,2.5,3,20,30,0.912345\n"
    steps = '[{"op": "resize", "scale": 2}]'
    how = {"steps": steps, "source_size": "40,40", "format": "npy"}
    boxes = result_of(post(server, "chain", boxes=header + 1000 * row, **how))
    assert boxes.tolist() == 1000 * [[5, 6, 40, 60]]
    assert post(server, "chain", boxes=header + 40_000 * row, **how).status_code == 413
