"""A run's masks as one COCO file, written in constant memory."""

import json
import shutil
import tempfile
from pathlib import Path

from pycocotools import mask as coco

from segcast.wire import Result


class CocoWriter:
    """The file appears when it is closed. After a crash, `segcast export` makes it from the PNG masks."""

    def __init__(self, file: Path) -> None:
        self._file, self._count = file, 0
        self.names: dict[int, str] = {}
        self._lists = {key: tempfile.TemporaryFile("w+", dir=file.parent) for key in ("images", "annotations")}  # noqa: SIM115

    def add(self, result: Result, name: str) -> None:
        height, width = result.size
        self._append("images", id=result.frame, frame=result.frame, file_name=f"{name}.png", height=height, width=width)
        for own in result.objects:
            self.names[own.id] = own.name
            if own.state == "tracked":
                self._count += 1
                mask = {"size": list(own.mask.size), "counts": own.mask.counts}
                shape = {"segmentation": mask, "area": int(coco.area(mask)), "bbox": coco.toBbox(mask).tolist()}
                links = {"id": self._count, "image_id": result.frame, "category_id": own.id}
                self._append("annotations", **links, **shape, iscrowd=0, score=own.confidence)

    def close(self) -> None:
        categories = [{"id": label, "name": name} for label, name in sorted(self.names.items())]
        draft = self._file.with_name(f".{self._file.name}.part")
        with draft.open("w") as file:
            file.write(f'{{"info": {{"description": "Masks by segcast"}}, "categories": {json.dumps(categories)}')
            for key, rows in self._lists.items():
                with rows:
                    rows.seek(0)
                    file.write(f', "{key}": [\n')
                    shutil.copyfileobj(rows, file)
                    file.write("]")
            file.write("}\n")
        draft.replace(self._file)

    def _append(self, key: str, **row: object) -> None:
        self._lists[key].write((",\n" if self._lists[key].tell() else "") + json.dumps(row))
