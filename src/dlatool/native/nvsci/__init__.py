"""NvSciBuf and NvSciSync, which give standalone mode its memory and its fences."""
