"""The first-party datasets."""

from fbpbench.api import Entry, hookimpl


@hookimpl
def fbpbench_datasets() -> list[Entry]:
    return [
        Entry("demo", "Drawn faces with simulated raters; no download", f"{__name__}.demo:Demo"),
        Entry("scut-fbp5500", "5,500 faces rated 1 to 5", f"{__name__}.scut:Scut"),
        Entry("mebeauty", "2,520 faces in the wild rated 1 to 10", f"{__name__}.mebeauty:MEBeauty"),
        Entry("omi", "860 generated adult faces rated 0 to 100", f"{__name__}.omi:Omi"),
        Entry("lsafbd", "Faces at 144 px in five classes", f"{__name__}.lsafbd:Lsafbd"),
        Entry("folder", "Your own images and a label table", f"{__name__}.folder.dataset:Folder"),
    ]
