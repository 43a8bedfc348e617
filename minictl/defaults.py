"""The defaults that both `--help` and the library need. It imports nothing, so that help is instant."""

RUN = "minictl-run"
PREDICTIONS = "predictions.json"
STARTER = "starter"  # as --detector
PORT = 5151
MAX_IMAGES = 5000  # in the App
PROPOSER = "google/owlvit-base-patch32"
DISCRIMINATOR = "facebook/dinov2-base"
FAST_DISCRIMINATOR = "facebook/dinov2-small"
CACHE_GB = 20.0
