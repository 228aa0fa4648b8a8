"""Tiny wheels that stand in for torch and its neighbours, where only their metadata matters."""

import zipfile


def wheel(folder, name, version, *requires, cuda=None):
    stem = f"{name.replace('-', '_')}-{version}"
    module = name.replace("-", "/" if name.startswith("google") else "_")
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    files = {
        f"{module}/__init__.py": f"from . import version\n__version__ = {version!r}\n",
        f"{module}/version.py": f"cuda = {cuda!r}\n",
        f"{stem}.dist-info/METADATA": "\nRequires-Dist: ".join([*metadata, *requires]) + "\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            # With no date, the same wheel is the same bytes.
            archive.writestr(zipfile.ZipInfo(member), text)
    return path
