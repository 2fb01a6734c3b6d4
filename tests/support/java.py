"""A real Java program under a heap that its command line fixes."""

import shutil
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("Fill.java")
needs_java = pytest.mark.skipif(not shutil.which("javac"), reason="It needs a JDK, such as default-jdk-headless")
FILL_100_MB = f"java -Xmx48m {SOURCE} 100"
