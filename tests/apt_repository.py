"""A private apt: a repository of empty packages in a folder, and a state of its own."""

import hashlib
import subprocess


def stanza(name, **fields):
    fields = {"Package": name, "Version": "1", "Architecture": "all", **fields}
    return "".join(f"{key}: {value}\n" for key, value in fields.items()) + "\n"


def make_apt(folder, indexes, components="main", installed=""):
    """Returns the file for $APT_CONFIG. `indexes` maps paths under dists/jammy to their text."""
    suite, sums = folder / "mirror/dists/jammy", ""
    for name, text in indexes.items():
        (suite / name).parent.mkdir(parents=True, exist_ok=True)
        (suite / name).write_text(text)
        sums += f" {hashlib.sha256(text.encode()).hexdigest()} {len(text)} {name}\n"
    (suite / "Release").write_text(
        "Origin: Ubuntu\nSuite: jammy\nCodename: jammy\nDate: Thu, 21 Apr 2022 17:16:08 UTC\n"
        f"Architectures: amd64\nComponents: main universe multiverse\nSHA256:\n{sums}"
    )
    for name in ("etc/apt.conf.d", "etc/preferences.d", "state/lists/partial", "cache", "dpkg"):
        (folder / name).mkdir(parents=True)
    lines = (f"deb file:{folder}/mirror jammy {each}\n" for each in components.split())
    (folder / "etc/sources.list").write_text("".join(lines))
    (folder / "dpkg/status").write_text(installed)
    settings = {
        "Dir::Etc": folder / "etc",
        "Dir::State": folder / "state",
        "Dir::State::status": folder / "dpkg/status",
        "Dir::Cache": folder / "cache",
        "Dir::Log": folder,
        "Dir::Bin::dpkg": "/bin/false",
        "APT::Architecture": "amd64",
        "APT::Architectures::": "amd64",
        "APT::Sandbox::User": "root",
        "Acquire::AllowInsecureRepositories": "true",
    }
    config = folder / "apt.conf"
    config.write_text("".join(f'{name} "{value}";\n' for name, value in settings.items()))
    env = {"APT_CONFIG": str(config), "PATH": "/usr/bin:/bin"}
    subprocess.run(["apt-get", "update"], env=env, check=True, capture_output=True)
    return str(config)
