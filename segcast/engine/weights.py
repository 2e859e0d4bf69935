"""Where weights come from: Hugging Face, each at a pinned revision, fetched once."""

import hashlib
import logging
from functools import cache
from pathlib import Path

from segcast.errors import InputError

log = logging.getLogger(__name__)

HUB = {
    "sam2.1-hiera-tiny": ("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"),
    "sam2.1-hiera-small": ("facebook/sam2.1-hiera-small", "ee5bba1d82bb8749febdf90f45e84b687142ba03"),
    "sam2.1-hiera-base-plus": ("facebook/sam2.1-hiera-base-plus", "b7320756a13354e7530a63935656d35b2f91a290"),
    "sam2.1-hiera-large": ("facebook/sam2.1-hiera-large", "665f8e2ad61cf5f53d65644ff27c8ee525124610"),
    "sam-vit-base": ("facebook/sam-vit-base", "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f"),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": ("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "mobilenetv3-large": ("timm/mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7"),
}
FILES = ("config.json", "model.safetensors")
HUB_TIMEOUT_S = 5
"""The hub must answer within this. Without that check, its library would retry a download for half a minute."""


def fetch(name: str) -> Path:
    """The folder that holds a model's files. The network is used only for a file that is not on disk."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import logging as hub_logging

    repository, revision = HUB[name]
    hub_logging.set_verbosity_error()  # Its line for each retry would bury the cause.
    for file in FILES:
        path = try_to_load_from_cache(repository, file, revision=revision)
        if not isinstance(path, str):
            log.info("Downloading %s of %s", file, repository)
            try:
                get_hf_file_metadata(hf_hub_url(repository, file, revision=revision), timeout=HUB_TIMEOUT_S)
                path = hf_hub_download(repository, file, revision=revision)
            except Exception as error:  # The hub raises its HTTP library's errors as well as its own.
                raise InputError(
                    f"cannot get the weights of {repository} ({type(error).__name__}); "
                    "run `segcast download` where there is a network"
                ) from error
    return Path(str(path)).parent


def silence_transformers() -> None:
    """Turns off the progress bar and the warnings that transformers prints as it loads a model."""
    from transformers.utils import logging as library_logging

    library_logging.set_verbosity_error()
    library_logging.disable_progress_bar()


@cache
def describe(name: str) -> str:
    """Identifies the weights exactly, by repository and revision or by the file's checksum."""
    if name in HUB:
        return "@".join(HUB[name])
    if not Path(name).is_file():  # Whoever loads it says so.
        return name
    with Path(name).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
