"""Learn a control policy from logged data alone.

Names are imported on first use, so that `import chary` and `chary --help` stay quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
