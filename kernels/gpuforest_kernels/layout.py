"""How a fitted tree is stored: three uint32 words for each node, and int64 records for what does not fit.

Node 0 is the root. Siblings are adjacent, and pairs are numbered in the order in which a depth-first,
left-first walk meets their parents, so a child always follows its parent. Records lie in node order.
Node numbers and record offsets count from the start of their own tree.

              LINK               TEST                             PAYLOAD
    split     the left child     kind | MISSING_LEFT | feature    by kind, below
    leaf      LEAF | draws       a class                          0                (one class, unweighted)
    leaf      LEAF | draws       high half of a float64           its low half     (one target, unweighted)
    leaf      LEAF | draws       LEAF_RECORD | length             record offset    (any other leaf)

    kind          PAYLOAD          record                          a row goes left if
    THRESHOLD     float32 bits                                     value <= threshold
    LEVEL_MASK    bit per code                                     its code is listed
    LEVEL_BITS    record offset    length, then a bit per code     its code is listed
    LEVEL_LIST    record offset    length, then ascending codes    its code is listed
    WIDE          record offset    float64 bits                    value <= threshold

`draws` counts the leaf's rows in the bootstrap sample, repeats included. A code is the number of a level of
a categorical feature. The length in a record of codes counts the words that follow it.

A classifier's leaf record has a word for each class present, `class << CLASS_SHIFT | weight`, by ascending
class. A regressor's has the bits of float64 numbers: weight, impurity, then one value or more. Without a
record, a leaf's weight equals its draws and its impurity is 0.
"""

LINK, TEST, PAYLOAD = 0, 1, 2
NODE_WORDS = 3

LEAF = 1 << 31
# The high half of a float64 that no target can have: minus infinity or a NaN.
LEAF_RECORD = 0xFFF00000

FEATURE_MASK = (1 << 24) - 1
MISSING_LEFT = 1 << 24
KIND_SHIFT = 25
# Kinds above LEVEL_MASK have a record.
THRESHOLD, LEVEL_MASK, LEVEL_BITS, LEVEL_LIST, WIDE = range(5)
SUMMARISED = 5  # only while a tree grows: see `shared.summaries`

CLASS_SHIFT = 47
WEIGHT_MASK = (1 << CLASS_SHIFT) - 1
RECORD_WEIGHT, RECORD_IMPURITY, RECORD_VALUE = range(3)

MAX_ROWS = (1 << 31) - 1
MAX_COLUMNS = 1 << 24
MAX_CLASSES = 1 << 16
# Kernels index a histogram with 32-bit offsets.
MAX_LEVELS_TIMES_CLASSES = 1 << 27
# Bins and level codes are uint16, and 0 stands for a missing value.
MAX_BIN = (1 << 16) - 1
