"""The kinds of trouble that need an admin."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    LEDGER = "ledger"
    DISK = "disk"
    NO_WORK = "no_work"
    NO_WORKER = "no_worker"
    WORKER = "worker"
    WORKER_REFUSED = "worker_refused"
    MODEL = "model"
    MODEL_FOLDER = "model_folder"
    BACKLOG = "backlog"
    CONFLICT = "conflict"
    FAILED = "failed"
    DESTINATION = "destination"
    DESTINATION_GONE = "destination_gone"
    ORPHANS = "orphans"
    SILENT_SCANNER = "silent_scanner"
    NOT_ASSESSED = "not_assessed"
    DRIFT = "drift"
    LABEL_DIR = "label_dir"
    CERTIFICATE = "certificate"
    SETTINGS = "settings"
    SYSLOG = "syslog"
    NOTIFY = "notify"


SUMMARIES = {
    Kind.LEDGER: "The ledger is damaged",
    Kind.DISK: "The disk is nearly full, so images are refused",
    Kind.NO_WORK: "Work cannot be handed out",
    Kind.NO_WORKER: "No worker can take work",
    Kind.WORKER: "A worker cannot load the model or fetch its work",
    Kind.WORKER_REFUSED: "A worker of another version is refused",
    Kind.MODEL: "The active model cannot be read",
    Kind.MODEL_FOLDER: "A model folder cannot be used",
    Kind.BACKLOG: "A study has waited over an hour for a worker",
    Kind.CONFLICT: "Studies are in conflict over their patient",
    Kind.FAILED: "Studies have failed",
    Kind.DESTINATION: "A destination does not take its reports",
    Kind.DESTINATION_GONE: "Reports wait for a destination that is no longer in the settings",
    Kind.ORPHANS: "The spool holds images that the ledger does not know",
    Kind.SILENT_SCANNER: "A scanner has gone silent",
    Kind.NOT_ASSESSED: "More of a scanner's studies are not assessed",
    Kind.DRIFT: "A scanner's categories have drifted",
    Kind.LABEL_DIR: "Labels cannot be read from the watched folder",
    Kind.CERTIFICATE: "The node's certificate is near its end",
    Kind.SETTINGS: "The settings file is not in force",
    Kind.SYSLOG: "The audit trail does not reach the syslog server",
    Kind.NOTIFY: "A notification could not be sent",
}
"""These fixed words, and a problem's subject, are all that a notification says."""


class Problem(NamedTuple):
    kind: Kind
    text: str
    """For the console and the API."""
    subject: str = ""
    """The name of the destination, scanner or worker."""
    studies: int = 0
    """How many studies wait for an admin's decision. More of them are news."""
