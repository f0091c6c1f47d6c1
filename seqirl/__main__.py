import sys

from seqirl.cli import main

sys.exit(main())
