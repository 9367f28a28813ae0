"""Made-up data in the layouts of the published datasets."""

import struct
import zipfile

import openpyxl
import torch

from support import pictures

SCUT_NAMES = [f"{prefix}{n}.jpg" for prefix in ("AF", "AM", "CF", "CM") for n in range(1, 11)]
OLD_PREFIXES = {"AF": "fty", "AM": "mty", "CF": "ftw", "CM": "mtw"}


def scut_ratings(number):
    """Four ratings whose mode is number % 5 + 1, except that the first image has a tie."""
    mode = number % 5 + 1
    return [2, 2, 4, 4] if number == 0 else [mode, mode, mode, number % 3 + 2]


def write_list(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name} {value}\n" for name, value in rows), encoding="utf-8")


def scut_rows(old_names=False):
    names = [OLD_PREFIXES[n[:2]] + n[2:] for n in SCUT_NAMES] if old_names else SCUT_NAMES
    return [(name, sum(scut_ratings(number)) / 4) for number, name in enumerate(names)]


def scut(parent, old_names=False):
    root = parent / "SCUT-FBP5500_v2"
    pictures(root / "Images", SCUT_NAMES)
    rows, lists = scut_rows(old_names), root / "train_test_files"
    write_list(lists / "All_labels.txt", rows)
    for fold in range(1, 6):
        home = lists / "5_folders_cross_validations_files" / f"cross_validation_{fold}"
        test = rows[8 * fold - 8 : 8 * fold]
        write_list(home / f"test_{fold}.txt", test)
        write_list(home / f"train_{fold}.txt", [row for row in rows if row not in test])
    write_list(lists / "split_of_60%training and 40%testing" / "train.txt", rows[:24])
    write_list(lists / "split_of_60%training and 40%testing" / "test.txt", rows[24:])
    book = openpyxl.Workbook()
    book.active.append(["Rater", "Filename", "Rating", "original Rating"])
    for number, name in enumerate(SCUT_NAMES):
        for rater, rating in enumerate(scut_ratings(number), 1):
            book.active.append([rater, name, rating, None])
    book.save(root / "All_Ratings.xlsx")
    return root


def with_landmarks(folder):
    random = torch.Generator().manual_seed(0)
    (home := next(folder.rglob("Images")).with_name("facial landmark")).mkdir()
    for number, image in enumerate(sorted(folder.rglob("*.jpg"))):
        points = (300 * torch.rand(172, generator=random)).tolist()
        content = struct.pack("<i172f", 86, *points) if number else bytes(4)
        (home / f"{image.stem}.pts").write_bytes(content)
    return folder


MEBEAUTY_NAMES = [
    f"{gender}/{ethnicity}/{name}"
    for gender in ("female", "male")
    for ethnicity in ("asian", "indian")
    for name in ("a b.jpg", "José.jpg", "c.PNG", *(f"{n}.jpg" for n in range(7)))
]


def mebeauty(parent):
    root = parent / "MEBeauty-database"
    pictures(root / "original_images", MEBEAUTY_NAMES, first_seed=1000)
    paths = [f"./cropped_images/images_crop_align_mtcnn/{name}" for name in MEBEAUTY_NAMES]
    rows = [(f'"{p}"' if " " in p else p, 1.5 + n % 9) for n, p in enumerate(paths)]
    for side, chosen in (("train", rows[0::2]), ("val", rows[1::4]), ("test", rows[3::4])):
        write_list(root / "scores" / f"{side}_2022.txt", chosen)
    return root


def lsafbd(parent):
    root, rows = parent / "LSAFBD", [(f"faces/{n % 5}/{n}.jpg", n % 5) for n in range(40)]
    pictures(root, [name for name, _ in rows], first_seed=2000)
    write_list(root / "train.txt", rows[:30])
    write_list(root / "test.txt", rows[30:])
    return root


def mebeauty_workbook(root):
    """Two raters, who give half a point less and more than the listed score."""
    book = openpyxl.Workbook()
    book.active.title = "Sheet1"
    book.create_sheet("Other").append(["mean", "image", "path"])
    book.active.append(["mean", "image", "path", "A1WORKER", "A2WORKER", "A3WORKER"])
    rows = [
        [0, name, f"/home/someone/images/{name}", 1 + n % 9, None, 2 + n % 9]
        for n, name in enumerate(MEBEAUTY_NAMES)
    ]
    for row in [*rows, rows[0], [5, "lost.jpg", None, 5, 5, 5]]:
        book.active.append(row)
    book.save(root / "scores" / "generic_scores_all_2022.xlsx")


def omi(parent):
    """Every fourth face is rated as a child's, and face n has the ratings n and n + 10."""
    root, numbers = parent / "omi", range(1, 41)
    pictures(root / "images", [f"{n}.jpg" for n in numbers], first_seed=3000)
    pictures(root / "validation_images", ["1.jpg"], first_seed=4000)
    means = [f"{n},{n + 5},{18 if n % 4 else 17.9},0.{n}" for n in numbers]
    (root / "attribute_means.csv").write_text("\n".join(["stimulus,attractive,age,gender", *means]))
    ratings = ["rating,attribute,rating_type,stimulus"]
    for n in numbers:
        ratings += [f"{n},attractive,normal,{n}", f"{n + 10},attractive,repeat,{n}"]
        ratings += [f"99,smart,normal,{n}"]
    with zipfile.ZipFile(root / "attribute_ratings.zip", "w") as archive:
        archive.writestr("attribute_ratings.csv", "\n".join(ratings))
    return root
