"""Starting FiftyOne with tracking off and a MongoDB behind it, and our own dataset in it."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.run import Run


def fiftyone() -> Any:
    """The module, ready for use. Nothing in minictl imports it before this."""
    os.environ["FIFTYONE_DO_NOT_TRACK"] = "true"
    import fiftyone as fo

    fo.config.do_not_track = True  # a notebook may have imported it first
    if not fo.config.database_uri and not shutil.which("mongod", path=fo.constants.FIFTYONE_DB_BIN_DIR):
        if not (mongod := shutil.which("mongod")):
            raise MinictlError(
                "FiftyOne needs MongoDB, and has none for this system. Put `mongod` on PATH, as with\n"
                "`conda install -c conda-forge mongodb`, or set FIFTYONE_DATABASE_URI to a server of yours."
            )
        fo.constants.FIFTYONE_DB_BIN_DIR = str(Path(mongod).parent)
    return fo


def open_dataset(run: Run, kind: str) -> Any:
    """One database serves all of a user's work, so the name is particular to this run's folder."""
    fo, folder = fiftyone(), run.folder.resolve()
    from pymongo.errors import PyMongoError

    readable = re.sub("[^A-Za-z0-9]+", "-", folder.name)[:40]
    name = f"minictl-{readable}-{kind}-{fingerprint(os.fsencode(folder))[:10]}"
    try:
        if fo.dataset_exists(name):
            return fo.load_dataset(name, reload=True)
        dataset = fo.Dataset(name, persistent=True)
    except (PyMongoError, fo.core.service.ServiceException) as error:
        raise MinictlError(
            f"FiftyOne cannot reach its MongoDB: {error!s:.200}\n"
            f"Check FIFTYONE_DATABASE_URI, or the log in {fo.config.database_dir}."
        ) from None
    dataset.media_type = "image"
    return dataset


class Patches:
    """The collections that FiftyOne generates for a dataset's patches views. It keeps no list of them."""

    def __init__(self, dataset: Any) -> None:
        self._samples = dataset._sample_collection
        self._ours: dict[str, bool] = {}

    def collections(self) -> list[Any]:
        database = self._samples.database
        names = database.list_collection_names(filter={"name": {"$regex": r"^patches\."}})
        for name in (name for name in names if name not in self._ours):
            if patch := database[name].find_one({}, {"_sample_id": 1}):
                self._ours[name] = bool(self._samples.count_documents({"_id": patch.get("_sample_id")}))
        return [database[name] for name in names if self._ours.get(name)]

    def delete(self) -> None:
        """They are copies, which a view would go on showing. It makes them again when it misses them."""
        names = [collection.name for collection in self.collections()]
        for record in self._samples.database.datasets.find(
            {"sample_collection_name": {"$in": names}}, {"name": 1}
        ):
            fiftyone().load_dataset(record["name"]).delete()
