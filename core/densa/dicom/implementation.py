"""The UIDs by which Densa names itself."""

import platform
import sys
import uuid

from pydicom.uid import UID

from densa import __version__

IMPLEMENTATION_UID = UID("2.25.57514653598532434364093845123865103219")
IMPLEMENTATION_VERSION = f"DENSA_{__version__}"


def local_device_uid() -> str:
    """For reports that no node issues: the same for as long as Densa stays installed here."""
    place = f"{platform.node()} {sys.prefix}"
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_URL, place).int}"
