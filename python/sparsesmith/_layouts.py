"""The structs and constants of the C interface. scripts/generate_layouts.py writes this from the headers."""

import ctypes


class Struct(ctypes.Structure):
    """It takes its fields as keywords. With no `__dict__`, it refuses a name that is not a field."""

    __slots__ = ()


BOARD_BYTES = 32
COUNT_KNOTS = 5
PLY_KNOTS = 4
NO_REPLAY = 0
REPLAY_SKIPPING_ALL = 1
REPLAY_SKIPPING_HALF = 2
REPLAY_SKIPPING_NONE = 3
ROWS_GRADIENT = 0
ROWS_SGD = 1
ROWS_ADAGRAD = 2
ROWS_ROWWISE_ADAGRAD = 3
ROWS_ADAM = 4
ROWS_FROZEN = 5
DIRECTORY_BYTES_PER_FEATURE = 64
NO_POOLING = 0
SUM = 1
MEAN = 2
DENSE_GRADIENT = 0
SPARSE_GRADIENT = 1
NO_GRADIENT = 2
TUNED_LAYOUT = 0
ROW_MAJOR = 1
PADDED = 2
COLUMN_SLICED = 3
COLUMN_MAJOR = 4
TUNED_ORDER = 0
AS_GIVEN = 1
BY_FREQUENCY = 2
OK = 0
INVALID_ARGUMENT = 1
WORKSPACE_TOO_SMALL = 2
BAD_INDEX = 3
UNAVAILABLE = 4
OUT_OF_MEMORY = 5
FAILED = 6
NOT_FINITE = 7
CPU = -1
FORWARD = 0
BACKWARD = 1
FLOAT32 = 0
FLOAT16 = 1
BFLOAT16 = 2
INT32 = 0
INT64 = 1
NO_ACTIVATION = 0
RELU = 1
CLIPPED_RELU = 2
SQUARED_CLIPPED_RELU = 3
MODE_FROM_ENVIRONMENT = 0
MODE_CACHED = 1
MODE_TUNE = 2
MODE_FROZEN = 3
MODE_OFF = 4
ROUTE_WINNER = 0
ROUTE_NEAREST_BATCH = 1
ROUTE_OLDER_SOURCE = 2
ROUTE_DEFAULT = 3
TUNE_ON_THESE = 2
MAX_TABLES = 4
ADAMW = 0
SGD = 1
RANGER = 2

_call_fields = (
    ("struct_size", ctypes.c_uint64),
    ("device", ctypes.c_int32),
    ("dtype", ctypes.c_int32),
    ("index_type", ctypes.c_int32),
    ("accumulate", ctypes.c_int32),
    ("deterministic", ctypes.c_int64),
    ("stream", ctypes.c_void_p),
    ("workspace", ctypes.c_void_p),
    ("workspace_bytes", ctypes.c_int64),
    ("saved", ctypes.c_void_p),
    ("saved_bytes", ctypes.c_int64),
)


class Filters(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("filtered", ctypes.c_int32),
        ("wld_filtered", ctypes.c_int32),
        ("random_fen_skipping", ctypes.c_int32),
        ("early_fen_skipping", ctypes.c_int32),
        ("soft_early_fen_skipping", ctypes.c_int32),
        ("simple_eval_skipping", ctypes.c_int32),
        ("pc_y", ctypes.c_double * COUNT_KNOTS),
        ("ply_x", ctypes.c_double * PLY_KNOTS),
        ("ply_y", ctypes.c_double * PLY_KNOTS),
    )


class ReaderOptions(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("paths", ctypes.c_void_p),
        ("path_count", ctypes.c_int64),
        ("filters", ctypes.c_void_p),
        ("seed", ctypes.c_uint64),
        ("shuffle", ctypes.c_int32),
        ("cycle", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("ranks", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("local_ranks", ctypes.c_int32),
        ("portable", ctypes.c_int32),
        ("replay", ctypes.c_int32),
    )


class Positions(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("capacity", ctypes.c_int64),
        ("boards", ctypes.c_void_p),
        ("white_to_move", ctypes.c_void_p),
        ("score", ctypes.c_void_p),
        ("result", ctypes.c_void_p),
        ("ply", ctypes.c_void_p),
        ("piece_count", ctypes.c_void_p),
    )


class BoardFeaturesArgs(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("device", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_int64),
        ("batch", ctypes.c_int64),
        ("boards", ctypes.c_void_p),
        ("piece_table_count", ctypes.c_int64),
        ("piece_tables", ctypes.c_void_p),
        ("attack_table", ctypes.c_void_p),
        ("pair_table", ctypes.c_void_p),
        ("white_indices", ctypes.c_void_p),
        ("black_indices", ctypes.c_void_p),
        ("indices_stride", ctypes.c_int64),
    )


class CollectionTable(Struct):
    __slots__ = ()
    _fields_ = (
        ("rows", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("features", ctypes.c_int64),
        ("is_frozen", ctypes.c_int64),
        ("weight", ctypes.c_void_p),
        ("moment", ctypes.c_void_p),
        ("variance", ctypes.c_void_p),
    )


class RowSettings(Struct):
    __slots__ = ()
    _fields_ = (
        ("lr", ctypes.c_double),
        ("beta1", ctypes.c_double),
        ("beta2", ctypes.c_double),
        ("eps", ctypes.c_double),
        ("weight_decay", ctypes.c_double),
    )


class EmbeddingCollectionArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("tables", ctypes.c_void_p),
        ("table_count", ctypes.c_int64),
        ("directory", ctypes.c_void_p),
        ("samples", ctypes.c_int64),
        ("entries", ctypes.c_int64),
        ("pooling", ctypes.c_int32),
        ("optimizer", ctypes.c_int32),
        ("weights_gradient", ctypes.c_int32),
        ("float_output", ctypes.c_int32),
        ("indices", ctypes.c_void_p),
        ("offsets", ctypes.c_void_p),
        ("per_sample_weights", ctypes.c_void_p),
        ("out", ctypes.c_void_p),
        ("out_stride", ctypes.c_int64),
        ("grad_out", ctypes.c_void_p),
        ("grad_out_stride", ctypes.c_int64),
        ("grad_per_sample_weights", ctypes.c_void_p),
        ("grad_weight", ctypes.c_void_p),
        ("settings", ctypes.c_void_p),
        ("step", ctypes.c_void_p),
        ("seed", ctypes.c_void_p),
        ("grad_out_rows", ctypes.c_void_p),
        ("gradient_scales", ctypes.c_void_p),
        ("batch_copy", ctypes.c_void_p),
    )


class BucketGroupsArgs(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("device", ctypes.c_int32),
        ("index_type", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_int64),
        ("rows", ctypes.c_int64),
        ("bucket_count", ctypes.c_int64),
        ("buckets", ctypes.c_void_p),
        ("groups", ctypes.c_void_p),
    )


class BucketedLinearArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("rows", ctypes.c_int64),
        ("in_features", ctypes.c_int64),
        ("out_features", ctypes.c_int64),
        ("bucket_count", ctypes.c_int64),
        ("input", ctypes.c_void_p),
        ("input_stride", ctypes.c_int64),
        ("buckets", ctypes.c_void_p),
        ("weight", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("out", ctypes.c_void_p),
        ("out_stride", ctypes.c_int64),
        ("grad_out", ctypes.c_void_p),
        ("grad_out_stride", ctypes.c_int64),
        ("grad_input", ctypes.c_void_p),
        ("grad_input_stride", ctypes.c_int64),
        ("grad_weight", ctypes.c_void_p),
        ("grad_bias", ctypes.c_void_p),
        ("activation", ctypes.c_int32),
        ("max_activation", ctypes.c_float),
        ("groups", ctypes.c_void_p),
    )


class EmbeddingArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("rows", ctypes.c_int64),
        ("entries", ctypes.c_int64),
        ("inputs", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("pooling", ctypes.c_int32),
        ("gradient", ctypes.c_int32),
        ("weights_gradient", ctypes.c_int32),
        ("include_last_offset", ctypes.c_int32),
        ("has_padding_idx", ctypes.c_int64),
        ("padding_idx", ctypes.c_int64),
        ("indices", ctypes.c_void_p),
        ("offsets", ctypes.c_void_p),
        ("per_sample_weights", ctypes.c_void_p),
        ("weight", ctypes.c_void_p),
        ("weight_stride", ctypes.c_int64),
        ("out", ctypes.c_void_p),
        ("out_stride", ctypes.c_int64),
        ("grad_out", ctypes.c_void_p),
        ("grad_out_stride", ctypes.c_int64),
        ("grad_weight", ctypes.c_void_p),
        ("grad_weight_stride", ctypes.c_int64),
        ("grad_rows", ctypes.c_void_p),
        ("grad_row_count", ctypes.c_void_p),
        ("grad_per_sample_weights", ctypes.c_void_p),
        ("negative_is_bad", ctypes.c_int64),
    )


class EmbeddingLinearArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("rows", ctypes.c_int64),
        ("inputs", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
        ("gradient", ctypes.c_int32),
        ("allow_tf32", ctypes.c_int32),
        ("indices", ctypes.c_void_p),
        ("distinct_rows", ctypes.c_void_p),
        ("weight", ctypes.c_void_p),
        ("weight_stride", ctypes.c_int64),
        ("dense_weight", ctypes.c_void_p),
        ("dense_weight_stride", ctypes.c_int64),
        ("dense_bias", ctypes.c_void_p),
        ("out", ctypes.c_void_p),
        ("out_stride", ctypes.c_int64),
        ("grad_out", ctypes.c_void_p),
        ("grad_out_stride", ctypes.c_int64),
        ("grad_weight", ctypes.c_void_p),
        ("grad_weight_stride", ctypes.c_int64),
        ("grad_rows", ctypes.c_void_p),
        ("grad_row_count", ctypes.c_void_p),
        ("grad_dense_weight", ctypes.c_void_p),
        ("grad_dense_bias", ctypes.c_void_p),
    )


class TableStatistics(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("device_rows", ctypes.c_int64),
        ("device_bytes", ctypes.c_int64),
        ("host_bytes", ctypes.c_int64),
        ("lookups", ctypes.c_int64),
        ("hits", ctypes.c_int64),
        ("host_rows", ctypes.c_int64),
        ("host_hits", ctypes.c_int64),
        ("disk_reads", ctypes.c_int64),
    )


class RuntimeOptions(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("db_path", ctypes.c_char_p),
        ("nvrtc_folders", ctypes.c_char_p),
        ("mode", ctypes.c_int32),
    )


class Choice(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("workspace_bytes", ctypes.c_int64),
        ("config", ctypes.c_char_p),
        ("reason", ctypes.c_char_p),
        ("problem", ctypes.c_char_p),
        ("tuned_time_us", ctypes.c_double),
        ("route", ctypes.c_int32),
    )


class Activity(Struct):
    __slots__ = ()
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("problem", ctypes.c_char_p),
        ("config", ctypes.c_char_p),
        ("device", ctypes.c_int32),
        ("route", ctypes.c_int32),
        ("launches", ctypes.c_int64),
        ("samples", ctypes.c_int64),
        ("time_us", ctypes.c_double),
        ("tuned_time_us", ctypes.c_double),
        ("gigabytes_per_second", ctypes.c_double),
    )


class SparseLinearArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("rows", ctypes.c_int64),
        ("max_active", ctypes.c_int64),
        ("inputs", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("activation", ctypes.c_int32),
        ("max_activation", ctypes.c_float),
        ("indices", ctypes.c_void_p),
        ("values", ctypes.c_void_p),
        ("weight", ctypes.c_void_p),
        ("weight_stride", ctypes.c_int64),
        ("bias", ctypes.c_void_p),
        ("out", ctypes.c_void_p),
        ("out_stride", ctypes.c_int64),
        ("grad_out", ctypes.c_void_p),
        ("grad_out_stride", ctypes.c_int64),
        ("grad_weight", ctypes.c_void_p),
        ("grad_weight_stride", ctypes.c_int64),
        ("grad_bias", ctypes.c_void_p),
        ("grad_values", ctypes.c_void_p),
    )


class OutputRounding(Struct):
    __slots__ = ()
    _fields_ = (
        ("steps", ctypes.c_float),
        ("offset", ctypes.c_float),
        ("scale", ctypes.c_float),
        ("reserved", ctypes.c_float),
    )


class Head(Struct):
    __slots__ = ()
    _fields_ = (
        ("bucket_count", ctypes.c_int64),
        ("buckets", ctypes.c_void_p),
        ("weight", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("grad_weight", ctypes.c_void_p),
        ("grad_bias", ctypes.c_void_p),
    )


class JoinedOutput(Struct):
    __slots__ = ()
    _fields_ = (
        ("joined", ctypes.c_int32),
        ("activation", ctypes.c_int32),
        ("head", Head),
    )


class DoubleTransformerArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("positions", ctypes.c_int64),
        ("max_active", ctypes.c_int64),
        ("inputs", ctypes.c_int64),
        ("l1", ctypes.c_int64),
        ("psqt", ctypes.c_int64),
        ("max_activation", ctypes.c_float),
        ("reserved", ctypes.c_int32),
        ("us", ctypes.c_void_p),
        ("them", ctypes.c_void_p),
        ("white_indices", ctypes.c_void_p),
        ("black_indices", ctypes.c_void_p),
        ("psqt_indices", ctypes.c_void_p),
        ("weight", ctypes.c_void_p),
        ("weight_stride", ctypes.c_int64),
        ("bias", ctypes.c_void_p),
        ("l0", ctypes.c_void_p),
        ("l0_stride", ctypes.c_int64),
        ("white_psqt", ctypes.c_void_p),
        ("black_psqt", ctypes.c_void_p),
        ("grad_l0", ctypes.c_void_p),
        ("grad_l0_stride", ctypes.c_int64),
        ("grad_white_psqt", ctypes.c_void_p),
        ("grad_black_psqt", ctypes.c_void_p),
        ("grad_weight", ctypes.c_void_p),
        ("grad_weight_stride", ctypes.c_int64),
        ("grad_bias", ctypes.c_void_p),
        ("l0_rounding", OutputRounding),
        ("gradient_at_bounds", ctypes.c_int64),
        ("output", JoinedOutput),
    )


class Table(Struct):
    __slots__ = ()
    _fields_ = (
        ("rows", ctypes.c_int64),
        ("virtual_rows", ctypes.c_int64),
        ("weight", ctypes.c_void_p),
        ("virtual_weight", ctypes.c_void_p),
        ("grad_weight", ctypes.c_void_p),
        ("grad_virtual_weight", ctypes.c_void_p),
    )


class ComposedTransformerArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("positions", ctypes.c_int64),
        ("max_active", ctypes.c_int64),
        ("table_count", ctypes.c_int64),
        ("l1", ctypes.c_int64),
        ("psqt", ctypes.c_int64),
        ("max_activation", ctypes.c_float),
        ("weight_scale", ctypes.c_float),
        ("psqt_scale", ctypes.c_float),
        ("bias_scale", ctypes.c_float),
        ("us", ctypes.c_void_p),
        ("them", ctypes.c_void_p),
        ("white_indices", ctypes.c_void_p),
        ("black_indices", ctypes.c_void_p),
        ("psqt_indices", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("l0", ctypes.c_void_p),
        ("l0_stride", ctypes.c_int64),
        ("white_psqt", ctypes.c_void_p),
        ("black_psqt", ctypes.c_void_p),
        ("grad_l0", ctypes.c_void_p),
        ("grad_l0_stride", ctypes.c_int64),
        ("grad_white_psqt", ctypes.c_void_p),
        ("grad_black_psqt", ctypes.c_void_p),
        ("grad_bias", ctypes.c_void_p),
        ("tables", Table * MAX_TABLES),
        ("l0_rounding", OutputRounding),
        ("touched_rows", ctypes.c_void_p),
        ("gradient_at_bounds", ctypes.c_int64),
        ("output", JoinedOutput),
        ("gradient_squares", ctypes.c_void_p),
        ("catch_up", ctypes.c_void_p),
    )


class UpdateGroup(Struct):
    __slots__ = ()
    _fields_ = (
        ("lr", ctypes.c_double),
        ("beta1", ctypes.c_double),
        ("beta2", ctypes.c_double),
        ("eps", ctypes.c_double),
        ("weight_decay", ctypes.c_double),
        ("pnm_momentum", ctypes.c_double),
        ("without_bias_correction", ctypes.c_double),
        ("lookahead_alpha", ctypes.c_double),
        ("lookahead_period", ctypes.c_double),
        ("lookahead_phase", ctypes.c_double),
        ("low", ctypes.c_double),
        ("high", ctypes.c_double),
    )


class UpdateProgress(Struct):
    __slots__ = ()
    _fields_ = (
        ("step", ctypes.c_int64),
        ("variance_sum", ctypes.c_float),
        ("gradient_squares", ctypes.c_float),
    )


class UpdateTotals(Struct):
    __slots__ = ()
    _fields_ = (
        ("norm", ctypes.c_float),
        ("gradient_squares", ctypes.c_float),
        ("kept_variance", ctypes.c_float),
        ("added_variance", ctypes.c_float),
        ("elements", ctypes.c_float),
    )


class UpdateTensor(Struct):
    __slots__ = ()
    _fields_ = (
        ("count", ctypes.c_int64),
        ("group", ctypes.c_int64),
        ("weight", ctypes.c_void_p),
        ("gradient", ctypes.c_void_p),
        ("moment", ctypes.c_void_p),
        ("other_moment", ctypes.c_void_p),
        ("variance", ctypes.c_void_p),
        ("slow_weight", ctypes.c_void_p),
        ("progress", ctypes.c_void_p),
        ("touched_rows", ctypes.c_void_p),
        ("row_elements", ctypes.c_int64),
    )


class UpdateArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("rule", ctypes.c_int32),
        ("stable_decay", ctypes.c_int32),
        ("lookahead", ctypes.c_int64),
        ("tensors", ctypes.c_void_p),
        ("tensor_count", ctypes.c_int64),
        ("groups", ctypes.c_void_p),
        ("group_count", ctypes.c_int64),
        ("max_grad_norm", ctypes.c_void_p),
        ("totals", ctypes.c_void_p),
        ("histories", ctypes.c_void_p),
        ("known_squares", ctypes.c_void_p),
        ("known_places", ctypes.c_void_p),
        ("postpones", ctypes.c_int64),
    )


class HistoryCounts(Struct):
    __slots__ = ()
    _fields_ = (
        ("steps", ctypes.c_uint32),
        ("visits", ctypes.c_uint32),
    )


class CatchUpArgs(Struct):
    __slots__ = ()
    _fields_ = (
        *_call_fields,
        ("rule", ctypes.c_int32),
        ("all_rows", ctypes.c_int32),
        ("lookahead", ctypes.c_int64),
        ("tables", ctypes.c_void_p),
        ("histories", ctypes.c_void_p),
        ("table_count", ctypes.c_int64),
        ("positions", ctypes.c_int64),
        ("max_active", ctypes.c_int64),
        ("white_indices", ctypes.c_void_p),
        ("black_indices", ctypes.c_void_p),
        ("indices_stride", ctypes.c_int64),
    )
