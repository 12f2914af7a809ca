"""The most that feddet reads. Each is far above real data, and checked before the work is done."""

MIB = 2**20

IMAGE_PIXELS = 250_000_000
IMAGE_BYTES = 1024 * MIB
BOXES_PER_IMAGE = 20_000
CLASSES = 20_000
LABEL_BYTES = 16 * MIB  # the labels of one image
INDEX_BYTES = 2048 * MIB  # a file that covers many images: JSON, XML, a split's list
TABLE_BYTES = 8192 * MIB  # a CSV, which is read a row at a time
NAMES_BYTES = 1 * MIB  # data.yaml, classes.txt
FAULTS_PER_FILE = 20
FILES_TO_SNIFF = 25  # to tell the format of a folder
