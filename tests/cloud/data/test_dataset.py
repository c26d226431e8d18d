import pytest

from edgetta_cloud.data.dataset import Item, read_dataset
from edgetta_shared.errors import EdgettaError

CLASSES = ["cat", "sea lion", "crane", "crane"]


def labels(folder, classes=CLASSES):
    return [item.label for item in read_dataset(folder, classes)]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    "text",
    [
        "file,class_index\na.jpg,1\nb é.png,0\n",
        '\ufeffFile;Class_Index\r\n"a.jpg";1\r\n;\r\n\r\nb é.png; 0.0\r\n',
        "My labels\n\nlabel\tnote\tfilename\nSea_Lion\tx\t./a.jpg\ncat\t\tb e\u0301.png",
        'file,label,note\na.jpg,1,"two lines,\nas before"\nb é.png,0,5" wide',
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    touch(tmp_path, "a.jpg", "b é.png").joinpath("labels.csv").write_bytes(text.encode())
    assert labels(tmp_path) == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,1", "needs a header"),
        ("file,label\nz.jpg,1", "line 2: there is no image 'z.jpg'"),
        ("file,label\n\na.jpg,4", "line 3: '4' is not a class"),
        ("file,label\na.jpg", "'' is not a class"),
        ("file,label\na.jpg,crane", "use an index"),
        ("file,label\na.jpg,0\na.jpg,1", "another label"),
        ('file,label,note\na.jpg,0,"big\nb.jpg,1,\n', 'line 2: .*to line 3.* stray "'),
        ('file;label;note\na.jpg;0;"big\nb.jpg;1;5"\n', 'line 2: .*to line 3.* stray "'),
        ('file,label,note\na.jpg,0,"big\n"b.jpg",1,\n', 'line 2: .*stray "'),
        ('note,file,label\n"big,a.jpg,0\n"x",b.jpg,1\n', 'line 2: .*stray "'),
        ('file,label,"note\na.jpg,0,\nb.jpg,1,5"\nb.jpg,1,', 'line 1: .*stray "'),
    ],
)
def test_a_wrong_table_names_the_line(tmp_path, text, message):
    touch(tmp_path, "a.jpg", "b.jpg").joinpath("labels.csv").write_text(text)
    with pytest.raises(EdgettaError, match=message):
        labels(tmp_path)


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["cat/a.jpg", "sea_lion/a.jpg"], CLASSES, [0, 1]),
        (["10/a.jpg", "2/a.jpg"], list(map(str, range(11))), [2, 10]),
        (["ant/a.jpg", "bee/a.jpg"], ["0", "1"], [0, 1]),
        (["n01443537/a.jpg"], list(map(str, range(1000))), [1]),
        (["a.jpg", "b.jpg"], CLASSES, [None, None]),
    ],
)
def test_folders_give_the_labels(tmp_path, names, classes, expected):
    assert labels(touch(tmp_path, *names), classes) == expected


def test_an_unknown_class_folder_is_not_guessed(tmp_path):
    with pytest.raises(EdgettaError, match="'dog' is not a class"):
        labels(touch(tmp_path, "cat/a.jpg", "dog/a.jpg"))


@pytest.mark.parametrize(("table", "given"), [("Labels.csv", "."), ("visits.CSV", "visits.CSV")])
def test_a_table_gives_the_order_and_may_repeat_a_file(tmp_path, table, given):
    touch(tmp_path, "a.jpg", "b.jpg", "c.jpg", "sub/d.jpg")
    (tmp_path / table).write_text("file,label\nsub/d.jpg,1\nb.jpg,0\na.jpg,1\nb.jpg,0\n")
    assert read_dataset(tmp_path / given, CLASSES) == [
        Item(tmp_path / name, label)
        for name, label in (("sub/d.jpg", 1), ("b.jpg", 0), ("a.jpg", 1), ("b.jpg", 0))
    ]
