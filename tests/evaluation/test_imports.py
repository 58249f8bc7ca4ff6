import subprocess
import sys


def test_commands_import_no_unneeded_slow_library():
    modules = ["bayes.pair", "bayes.invert.inversion", "bayes.audit.auditing"]
    modules += ["evaluation.compare.api", "evaluation.reproduce.runner"]
    program = "".join(f"import bothways.{name}; " for name in modules) + "import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.stats", "sklearn", "pandas", "torch"} & set(loaded)
