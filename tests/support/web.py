"""STOW-RS requests, built by hand."""

RELATED = "multipart/related; type=application/dicom; boundary=XyZ"
PART, END = b"--XyZ\r\nContent-Type: application/dicom\r\n\r\n", b"--XyZ--\r\n"


def body(*parts):
    return b"".join(PART + part + b"\r\n" for part in parts) + END


def stow(node, data, path="", kind=RELATED):
    return node.http("POST", f"/dicom-web/studies{path}", data=data, headers={"Content-Type": kind})
