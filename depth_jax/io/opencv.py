"""OpenCV, whose import would add to the host's LD_LIBRARY_PATH."""

import os
from unittest import mock

with mock.patch.dict(os.environ):
    import cv2

__all__ = ["cv2"]
