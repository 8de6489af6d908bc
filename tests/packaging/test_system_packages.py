"""system-packages.sh, with a stand-in for apt-get whose package enables a service as Debian's do."""

import shutil
import subprocess
from pathlib import Path

import pytest
from rig import ROOT

APT_GET = """#!/bin/sh
[ "$1" = install ] || exit 0
[ "$SYSTEMD_OFFLINE$RUNLEVEL" = 11 ] || touch "$BEAMRIG_ETC/started"
touch "$BEAMRIG_ETC/systemd/system/multi-user.target.wants/slurmd.service" "$BEAMRIG_ETC/rc2.d/S01munge"
ln -s /bin/true "$PATH/sbatch"; ln -s /bin/true "$PATH/munge"
"""


@pytest.mark.skipif(not Path("/etc/debian_version").exists(), reason="only Debian's packages are installed")
def test_it_starts_no_service_and_enables_none_but_keeps_the_users(tmp_path):
    etc, programs = tmp_path / "etc", tmp_path / "bin"
    own = etc / "systemd/system/multi-user.target.wants/ssh.service"
    for folder in (own.parent, etc / "rc2.d", programs):
        folder.mkdir(parents=True)
    own.touch()
    for name in ("bash", "cat", "comm", "env", "ln", "rm", "sort", "touch", "xargs"):
        (programs / name).symlink_to(shutil.which(name))
    for name, text in (("apt-get", APT_GET), ("sudo", '#!/bin/sh\nexec "$@"\n')):
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    script, env = ROOT / "packaging/system-packages.sh", {"PATH": str(programs), "BEAMRIG_ETC": str(etc)}
    assert "munge" in subprocess.check_output([script, "announce", "slurm"], env=env, text=True)
    assert not (programs / "sbatch").exists()
    subprocess.run([script, "install", "slurm"], env=env, check=True)
    assert (programs / "sbatch").exists()
    assert [path for path in etc.rglob("*") if path.is_file()] == [own]
