"""Every size limit of the package. docs/data.md lists them."""

# The longest side that a model may see, padding included.
MAX_INPUT_SIDE = 512
# The largest stored image, checked before it is decoded.
MAX_IMAGE_PIXELS = 80_000_000
MAX_CHANNELS = 64
MAX_LABEL_TABLE_BYTES = 256 << 20

# Unpacked data past this size moves from memory to a temporary file.
IN_MEMORY_BYTES = 256 << 20
# Image files are decoded once on loading, to find damage early, up to this much in pixels.
CHECKED_BYTES = 1 << 28
# Fingerprints cover every byte up to this size; past it they rest on sizes and times.
HASHED_BYTES = 2 << 30
# Training keeps decoded and resized images in memory if the whole set fits in this.
CACHE_BYTES = 1 << 30
# Passes over a whole set work on this much at a time.
CHUNK_BYTES = 16 << 20
