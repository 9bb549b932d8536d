import argparse
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset

import bishop
from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing, open_dataset
from verification.fuzz import recordings

NAMES = ("T-shirt/top", "dog", "Cat")
BARE = Preprocessing(kind="image", channels=1, height=5, width=5)
NAMED = replace(BARE, class_names=NAMES)
FRAMES = Preprocessing(kind="events", channels=2, height=128, width=128, time_steps=1)
TEXT_ORDER = tuple(sorted(map(str, range(11))))


def pictures(outputs):
    """Each has the value of the output that a perfect model gives it."""
    return np.array(outputs, np.uint8)[:, None, None, None] * np.ones((5, 5, 1), np.uint8)


class Perfect(torch.nn.Module):
    def forward(self, x):
        return -(255 * x.mean((1, 2, 3))[:, None] - torch.arange(3)).abs()


def save(folder, **outputs):
    for name, output in outputs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures([output])[0, ..., 0]).save(folder / f"{name}.png")


def pairs(source, rule=NAMED, **choice):
    return sorted((int(x.max()), y) for x, y in open_dataset(source, rule, **choice))


RIGHT = [(0, 0), (1, 1), (2, 2)]


def test_names_match_wherever_they_are_and_whatever_their_case(tmp_path, caplog):
    x, theirs = pictures([2, 1, 0]), ["cat", "DOG", "t-shirt_top"]
    np.savez(tmp_path / "listed.npz", x=x, y=[0, 1, 2], classes=theirs)
    np.savez(tmp_path / "strings.npz", x=x, y=np.array(theirs, "S"))
    save(tmp_path / "folders", **{f"{name}/a": 2 - n for n, name in enumerate(theirs)})
    dataset = TensorDataset(torch.tensor(x), torch.arange(3))
    dataset.classes = theirs
    tonic = TensorDataset(*dataset.tensors)
    tonic.classes = {name: theirs.index(name) for name in theirs[::-1]}
    in_memory = [dataset, tonic, Subset(dataset, [2, 1, 0]), DataLoader(dataset, 2, shuffle=True)]
    for source in *tmp_path.iterdir(), *in_memory, (x, theirs), list(zip(x, theirs, strict=True)):
        assert pairs(source) == RIGHT
    assert not caplog.text


def test_classes_that_differ_only_in_case_stay_apart():
    rule = replace(BARE, class_names=("a", "A", "b"))
    assert pairs((pictures([1, 0, 2]), ["A", "a", "B"]), rule) == RIGHT
    assert pairs((pictures([2, 2]), ["b", "B"]), rule) == [(2, 2)] * 2


def test_files_with_other_orders_join(tmp_path):
    np.savez(tmp_path / "a.npz", x=pictures([2, 1]), y=[0, 1], classes=["Cat", "dog", NAMES[0]])
    np.savez(tmp_path / "b.npz", x=pictures([0, 0]), y=[0, 0], classes=NAMES)
    assert pairs(tmp_path) == [(0, 0), *RIGHT]


def test_one_unknown_name_takes_the_label_that_is_left(caplog):
    assert pairs((pictures([2, 1, 0]), ["cat", "dog", "tshirt"])) == RIGHT
    assert "no class 'tshirt'" in caplog.text and "tshirt = 0" in caplog.text


def test_a_few_classes_keep_their_labels_beside_an_unknown_name(caplog):
    data = pictures([2, 1]), ["cat", "dogs"]
    assert pairs(data) == RIGHT[1:] and "dogs = 1" in caplog.text
    assert pairs(data, learning=True) == [(1, 1), (2, 0)]


def test_a_loader_keeps_its_sampler_and_its_collation():
    dataset = TensorDataset(torch.tensor(pictures([0, 1, 2])), torch.arange(3))
    assert pairs(DataLoader(dataset, 2, sampler=SubsetRandomSampler([0, 2]))) == RIGHT[::2]

    def steps_first(items):
        return torch.zeros(4, len(items), 2, 5, 5), torch.arange(len(items))

    with pytest.raises(InputError, match="batch first"):
        pairs(DataLoader(dataset, 3, collate_fn=steps_first))


def test_a_guessed_order_is_said(tmp_path, caplog):
    save(tmp_path, **{"Sneaker/a": 0, "Trouser/a": 1})
    assert bishop.evaluate(Perfect(), tmp_path, preprocessing=BARE).accuracy == 1
    assert "2 classes, and the model 3" in caplog.text
    assert "Sneaker = 0, Trouser = 1" in caplog.text and "--class-names" in caplog.text


@pytest.mark.parametrize(
    ("answers", "warned"),
    [
        ([1, 2, 0] * 10, True),
        ([0, 1, 2] * 10, False),
        ([1] * 30, False),
        ([0, 0, 1, 1, 2] * 6, False),
    ],
    ids=["another order", "right", "constant", "chance"],
)
def test_an_order_that_would_lift_the_accuracy_is_said(caplog, answers, warned):
    bishop.evaluate(Perfect(), (pictures(answers), [0, 1, 2] * 10), preprocessing=BARE)
    assert (
        "would be 100.0% with the labels in another order: 0 as output 1" in caplog.text
    ) == warned
    assert bool(caplog.text) == warned


TABLES = {
    "plain": "file,label\na.png,t-shirt/top\nb.png,dog\nc.png,cat\n",
    "excel": "\ufeffSet\r\n\r\nClass;Note;File name\r\n0;x;a.png\r\n1;;B.PNG\r\n2;y;c.png\r\n;;",
    "no heading": "images\\a.png 0\n./images/b.png 1\n/gone/images/c.png 2\n",
    "pandas": ",id,label\n0,a,0.0\n1,b,1.0\n2,c,2.0\n",
    "one-hot": "filename,cat,dog,T-shirt/top\na.png,0,0,1\nb.png,0,1,0\nc.png,1,0,0\n",
    "more rows": "file,label\ngone.png,1\na.png,0\nb.png,1\nc.png,2\n",
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_of_labels(tmp_path, form):
    save(tmp_path / "images", a=0, b=1, c=2)
    (tmp_path / "labels.csv").write_bytes(TABLES[form].encode())
    assert pairs(tmp_path) == RIGHT


def test_tables_give_splits_and_outrank_folders_that_are_no_classes(tmp_path):
    save(tmp_path, **{"part1/1": 2, "part1/2": 1, "part2/3": 0, "part2/4": 1})
    (tmp_path / "test.csv").write_text("id,label\n1,2\n2,1\n3,0\n")
    (tmp_path / "trainLabels.csv").write_text("id,label\n4,1\n")
    assert (pairs(tmp_path), pairs(tmp_path, split="train")) == (RIGHT, [(1, 1)])
    (tmp_path / "trainLabels.csv").write_text("id,label\n4,1\n4,2\n")
    with pytest.raises(InputError, match=r"4\.png as '1' and as '2'"):
        pairs(tmp_path, split="train")


def columns(source, rule=FRAMES, **choice):
    return [(np.argwhere(x)[:, 3].tolist(), y) for x, y in open_dataset(source, rule, **choice)]


def test_the_root_of_spikingjelly_is_one_data_set(tmp_path):
    for form in "events_np", "frames_number_4_split_by_number", "extract":
        for label in 0, 1:
            (folder := tmp_path / form / "test" / str(label)).mkdir(parents=True)
            np.savez(folder / "a.npz", t=[0], x=[label + len(form)], y=[0], p=[1])
    assert columns(tmp_path) == [([9], 0), ([10], 1)]


def test_gestures_are_cut_by_their_tables(tmp_path):
    for user in "user01_led", "user24_led":
        (tmp_path / f"{user}.aedat").write_bytes(recordings.aedat3(recordings.EVENTS))
    heading = "class,startTime_usec,endTime_usec\r\n"
    (tmp_path / "user01_led_labels.csv").write_text(heading + "1,0,70\r\n")
    (tmp_path / "user24_led_labels.csv").write_text(heading + "3,5,4100\r\n11,70,9000000\r\n")
    (tmp_path / "trials_to_train.txt").write_text("user01_led.aedat\n\n")
    (tmp_path / "trials_to_test.txt").write_text("user24_led.aedat\n")
    assert columns(tmp_path) == [([0, 37], 2), ([0, 9, 127], 10)]
    assert columns(tmp_path, split="train") == columns(tmp_path / "user01_led.aedat") == [([37], 0)]
    assert [y for _, y in columns(tmp_path, replace(FRAMES, class_names=TEXT_ORDER))] == [3, 2]
    (tmp_path / "user24_led_labels.csv").write_text(heading + "3,80.048,85.092\n")
    with pytest.raises(InputError, match="line 2"):
        columns(tmp_path)


def test_tonic_names_gestures_by_their_files(tmp_path):
    for user in (
        "ibmGestureTest/user24_led",
        "ibmGestureTest/user25_lab",
        "ibmGestureTrain/user01_a",
    ):
        (tmp_path / user).mkdir(parents=True)
        np.save(tmp_path / user / "10.npy", [[7, 9, 1, 0.5], [7, 9, 1, 2.5]])
    assert columns(tmp_path) == [([7], 10)] * 2


def test_a_gesture_checkpoint_has_the_order_of_spikingjelly(tmp_path, caplog):
    made = bishop.workload(
        "spikformer_dvs", width=16, depth=1, classes=11, time_steps=2, image_size=16, samples=1
    )
    args = argparse.Namespace(data_path="data/DVS128Gesture", T=2)
    torch.save({"model": made.model.network.state_dict(), "args": args}, tmp_path / "a.pth")
    rule = bishop.load_model(tmp_path / "a.pth").preprocessing
    assert (rule.class_names, rule.first_row) == (TEXT_ORDER, "top")
    assert "--class-names 0 1 2" in caplog.text

    class Tonic(list):
        classes = tuple(f"gesture {letter}" for letter in "abcdefghijk")

    events = np.array([[0, 3, 4, 1], [5, 9, 2, 0]])
    assert [y for _, y in open_dataset(Tonic([(events, 2), (events, 10)]), rule)] == [3, 2]


THEIRS, X = ["cat", "DOG", "t-shirt_top"], pictures([2, 1, 0])
LISTS = {
    "class_names": THEIRS,
    "categories": np.array(THEIRS, object),  # as pandas gives them
    "labels": [np.str_(name) for name in THEIRS],
    "class_to_idx": {name: np.int64(THEIRS.index(name)) for name in THEIRS[::-1]},
    "id2label": {str(label): THEIRS[label] for label in (2, 0, 1)},
}


@pytest.mark.parametrize("key", LISTS)
def test_names_are_found_under_the_usual_keys(tmp_path, key):
    x, y = np.tile(X, (2, 1, 1, 1)), np.tile([0, 1, 2], 2)
    np.savez(tmp_path / "a.npz", x=x, y=y, **{key: LISTS[key]})
    dataset = TensorDataset(torch.tensor(x), torch.tensor(y))
    setattr(dataset, key, LISTS[key])
    for source in tmp_path / "a.npz", dataset, {"x": x, "y": y, key: LISTS[key]}:
        assert pairs(source) == sorted(RIGHT * 2)
    assert pairs(dataset + dataset) == sorted(RIGHT * 4)


def test_names_beside_the_arrays(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", [0, 1, 2])
    for text in "cat\r\ndog\r\nT-shirt/top\r\n\r\n", "2\tT-shirt/top\n0 cat\n1: dog":
        (tmp_path / "classes.txt").write_text(text)
        assert pairs(tmp_path) == RIGHT
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["test_set_x"], file["test_set_y"], file.attrs["classes"] = X, [0, 1, 2], THEIRS
    assert pairs(tmp_path / "a.h5") == RIGHT


def test_labels_that_count_from_one_match_their_names(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=[1, 2, 3], classes=THEIRS)
    assert bishop.evaluate(Perfect(), tmp_path / "a.npz", preprocessing=NAMED).accuracy == 1


def test_the_names_of_samples_are_no_classes(tmp_path):
    np.savez(tmp_path / "a.npz", pictures([0, 1, 2]), [0, 1, 2], names=["a.png", "b.png", "c.png"])
    assert pairs(tmp_path / "a.npz") == RIGHT
    dataset = TensorDataset(torch.tensor(X), torch.tensor([0, 1, 1]))
    dataset.labels = {"a.png": 0, "b.png": 1, "c.png": 1}
    assert not any(open_dataset(each).given_class_names for each in (tmp_path / "a.npz", dataset))


def test_labels_that_numpy_pickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.array(THEIRS, object))
    assert pairs(tmp_path / "a.npz") == RIGHT
    np.savez(tmp_path / "a.npz", x=X, y=np.array([print] * 3, object))
    with pytest.raises(InputError, match="could run code"):
        pairs(tmp_path / "a.npz")


def test_objects_that_are_not_one_data_set_are_refused():
    one, other = (TensorDataset(torch.tensor(X), torch.arange(3)) for _ in range(2))
    one.classes, other.classes = THEIRS, NAMES
    with pytest.raises(InputError, match="different classes"):
        pairs(one + other)
    with pytest.raises(InputError, match="its keys are train, test"):
        pairs({"train": one, "test": other})


def test_numbered_folders_match_by_name(tmp_path):
    save(tmp_path, **{"001.Cat/a": 2, "002.Dog/a": 1, "003.T-shirt top/a": 0})
    assert pairs(tmp_path) == RIGHT


def test_a_table_with_numbers_and_names(tmp_path):
    save(tmp_path, a=2, b=1, c=0)
    rows = "a.png,0,cat\nb.png,2,dog\nc.png,1,t-shirt/top\n"
    (tmp_path / "any name.csv").write_text("file,label,name\n" + rows)
    assert pairs(tmp_path / "any name.csv") == RIGHT
    assert pairs(tmp_path / "any name.csv", BARE) == [(0, 1), (1, 2), (2, 0)]
    (tmp_path / "labels.csv").write_text("a.png,0\nb.png,1\nc.png,2\n")
    (tmp_path / "classes.txt").write_text("\n".join(THEIRS))
    assert pairs(tmp_path) == RIGHT


def test_a_table_of_something_else_leaves_class_folders_alone(tmp_path, caplog):
    save(tmp_path, **{"cat/a": 0, "cat/b": 0, "dog/c": 1})
    (tmp_path / "metadata.csv").write_text("file,author\na.png,Z\nb.png,Y\nc.png,Y\n")
    assert pairs(tmp_path, BARE) == [(0, 0), (0, 0), (1, 1)]
    (tmp_path / "metadata.csv").write_text("file,label\na.png,2\nb.png,1\nc.png,1\n")
    assert pairs(tmp_path) == [(0, 2), (0, 2), (1, 1)]
    assert pairs(tmp_path, BARE) == [(0, 1), (0, 2), (1, 1)]
    assert "not from the folders" in caplog.text
