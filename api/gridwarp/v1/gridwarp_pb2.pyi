from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_UNSPECIFIED: _ClassVar[Mode]
    MODE_BILINEAR: _ClassVar[Mode]
    MODE_NEAREST: _ClassVar[Mode]
    MODE_BICUBIC: _ClassVar[Mode]
    MODE_LANCZOS: _ClassVar[Mode]
    MODE_AREA: _ClassVar[Mode]

class Padding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PADDING_UNSPECIFIED: _ClassVar[Padding]
    PADDING_ZEROS: _ClassVar[Padding]
    PADDING_BORDER: _ClassVar[Padding]
    PADDING_REFLECTION: _ClassVar[Padding]
    PADDING_SYMMETRIC: _ClassVar[Padding]
    PADDING_WRAP: _ClassVar[Padding]
    PADDING_CONSTANT: _ClassVar[Padding]

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRECISION_UNSPECIFIED: _ClassVar[Precision]
    PRECISION_AUTO: _ClassVar[Precision]
    PRECISION_FP32: _ClassVar[Precision]
    PRECISION_FP16: _ClassVar[Precision]
    PRECISION_BF16: _ClassVar[Precision]
    PRECISION_FP64: _ClassVar[Precision]

class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORMAT_UNSPECIFIED: _ClassVar[Format]
    FORMAT_TENSOR: _ClassVar[Format]
    FORMAT_PNG: _ClassVar[Format]
    FORMAT_JPEG: _ClassVar[Format]
    FORMAT_WEBP: _ClassVar[Format]
    FORMAT_TIFF: _ClassVar[Format]
    FORMAT_NPY: _ClassVar[Format]
    FORMAT_NPZ: _ClassVar[Format]
    FORMAT_SAFETENSORS: _ClassVar[Format]
    FORMAT_FLO: _ClassVar[Format]
    FORMAT_PFM: _ClassVar[Format]
    FORMAT_KITTI: _ClassVar[Format]
    FORMAT_NIFTI: _ClassVar[Format]
    FORMAT_AVIF: _ClassVar[Format]
    FORMAT_EXR: _ClassVar[Format]
    FORMAT_GIF: _ClassVar[Format]

class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_UNSPECIFIED: _ClassVar[Layout]
    LAYOUT_HW: _ClassVar[Layout]
    LAYOUT_HWC: _ClassVar[Layout]
    LAYOUT_CHW: _ClassVar[Layout]
    LAYOUT_NHWC: _ClassVar[Layout]
    LAYOUT_NCHW: _ClassVar[Layout]
    LAYOUT_DHW: _ClassVar[Layout]
    LAYOUT_DHWC: _ClassVar[Layout]
    LAYOUT_CDHW: _ClassVar[Layout]
    LAYOUT_NDHWC: _ClassVar[Layout]
    LAYOUT_NCDHW: _ClassVar[Layout]
    LAYOUT_NHW: _ClassVar[Layout]
    LAYOUT_NDHW: _ClassVar[Layout]

class VectorAxis(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VECTOR_AXIS_UNSPECIFIED: _ClassVar[VectorAxis]
    VECTOR_AXIS_FIRST: _ClassVar[VectorAxis]
    VECTOR_AXIS_LAST: _ClassVar[VectorAxis]

class Dtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DTYPE_UNSPECIFIED: _ClassVar[Dtype]
    DTYPE_BOOL: _ClassVar[Dtype]
    DTYPE_UINT8: _ClassVar[Dtype]
    DTYPE_INT8: _ClassVar[Dtype]
    DTYPE_UINT16: _ClassVar[Dtype]
    DTYPE_INT16: _ClassVar[Dtype]
    DTYPE_INT32: _ClassVar[Dtype]
    DTYPE_INT64: _ClassVar[Dtype]
    DTYPE_FLOAT16: _ClassVar[Dtype]
    DTYPE_BFLOAT16: _ClassVar[Dtype]
    DTYPE_FLOAT32: _ClassVar[Dtype]
    DTYPE_FLOAT64: _ClassVar[Dtype]
    DTYPE_UINT32: _ClassVar[Dtype]
    DTYPE_UINT64: _ClassVar[Dtype]

class FlowResize(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FLOW_RESIZE_UNSPECIFIED: _ClassVar[FlowResize]
    FLOW_RESIZE_SCALE: _ClassVar[FlowResize]
    FLOW_RESIZE_KEEP: _ClassVar[FlowResize]

class Disparity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DISPARITY_UNSPECIFIED: _ClassVar[Disparity]
    DISPARITY_LEFT: _ClassVar[Disparity]
    DISPARITY_RIGHT: _ClassVar[Disparity]

class Reduce(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REDUCE_UNSPECIFIED: _ClassVar[Reduce]
    REDUCE_SUM: _ClassVar[Reduce]
    REDUCE_AVERAGE: _ClassVar[Reduce]
    REDUCE_LINEAR: _ClassVar[Reduce]
    REDUCE_SOFTMAX: _ClassVar[Reduce]
    REDUCE_MAX: _ClassVar[Reduce]

class VectorOrder(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VECTOR_ORDER_UNSPECIFIED: _ClassVar[VectorOrder]
    VECTOR_ORDER_XY: _ClassVar[VectorOrder]
    VECTOR_ORDER_YX: _ClassVar[VectorOrder]

class Ties(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TIES_UNSPECIFIED: _ClassVar[Ties]
    TIES_EVEN: _ClassVar[Ties]
    TIES_UP: _ClassVar[Ties]

class Subsampling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SUBSAMPLING_UNSPECIFIED: _ClassVar[Subsampling]
    SUBSAMPLING_420: _ClassVar[Subsampling]
    SUBSAMPLING_422: _ClassVar[Subsampling]
    SUBSAMPLING_444: _ClassVar[Subsampling]

class Estimate(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ESTIMATE_UNSPECIFIED: _ClassVar[Estimate]
    ESTIMATE_SIMILARITY: _ClassVar[Estimate]
    ESTIMATE_AFFINE: _ClassVar[Estimate]
    ESTIMATE_PERSPECTIVE: _ClassVar[Estimate]

class Fit(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FIT_UNSPECIFIED: _ClassVar[Fit]
    FIT_STRETCH: _ClassVar[Fit]
    FIT_CONTAIN: _ClassVar[Fit]
    FIT_COVER: _ClassVar[Fit]
    FIT_PAD: _ClassVar[Fit]

class Flip(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FLIP_UNSPECIFIED: _ClassVar[Flip]
    FLIP_X: _ClassVar[Flip]
    FLIP_Y: _ClassVar[Flip]
    FLIP_XY: _ClassVar[Flip]

class MapUnits(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MAP_UNITS_UNSPECIFIED: _ClassVar[MapUnits]
    MAP_UNITS_PIXELS: _ClassVar[MapUnits]
    MAP_UNITS_ST: _ClassVar[MapUnits]

class Colorspace(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    COLORSPACE_UNSPECIFIED: _ClassVar[Colorspace]
    COLORSPACE_SRGB: _ClassVar[Colorspace]

class CameraModel(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CAMERA_MODEL_UNSPECIFIED: _ClassVar[CameraModel]
    CAMERA_MODEL_PINHOLE: _ClassVar[CameraModel]
    CAMERA_MODEL_FISHEYE: _ClassVar[CameraModel]

class CameraResize(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CAMERA_RESIZE_UNSPECIFIED: _ClassVar[CameraResize]
    CAMERA_RESIZE_SCALE: _ClassVar[CameraResize]

class StereoSide(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STEREO_SIDE_UNSPECIFIED: _ClassVar[StereoSide]
    STEREO_SIDE_LEFT: _ClassVar[StereoSide]
    STEREO_SIDE_RIGHT: _ClassVar[StereoSide]
MODE_UNSPECIFIED: Mode
MODE_BILINEAR: Mode
MODE_NEAREST: Mode
MODE_BICUBIC: Mode
MODE_LANCZOS: Mode
MODE_AREA: Mode
PADDING_UNSPECIFIED: Padding
PADDING_ZEROS: Padding
PADDING_BORDER: Padding
PADDING_REFLECTION: Padding
PADDING_SYMMETRIC: Padding
PADDING_WRAP: Padding
PADDING_CONSTANT: Padding
PRECISION_UNSPECIFIED: Precision
PRECISION_AUTO: Precision
PRECISION_FP32: Precision
PRECISION_FP16: Precision
PRECISION_BF16: Precision
PRECISION_FP64: Precision
FORMAT_UNSPECIFIED: Format
FORMAT_TENSOR: Format
FORMAT_PNG: Format
FORMAT_JPEG: Format
FORMAT_WEBP: Format
FORMAT_TIFF: Format
FORMAT_NPY: Format
FORMAT_NPZ: Format
FORMAT_SAFETENSORS: Format
FORMAT_FLO: Format
FORMAT_PFM: Format
FORMAT_KITTI: Format
FORMAT_NIFTI: Format
FORMAT_AVIF: Format
FORMAT_EXR: Format
FORMAT_GIF: Format
LAYOUT_UNSPECIFIED: Layout
LAYOUT_HW: Layout
LAYOUT_HWC: Layout
LAYOUT_CHW: Layout
LAYOUT_NHWC: Layout
LAYOUT_NCHW: Layout
LAYOUT_DHW: Layout
LAYOUT_DHWC: Layout
LAYOUT_CDHW: Layout
LAYOUT_NDHWC: Layout
LAYOUT_NCDHW: Layout
LAYOUT_NHW: Layout
LAYOUT_NDHW: Layout
VECTOR_AXIS_UNSPECIFIED: VectorAxis
VECTOR_AXIS_FIRST: VectorAxis
VECTOR_AXIS_LAST: VectorAxis
DTYPE_UNSPECIFIED: Dtype
DTYPE_BOOL: Dtype
DTYPE_UINT8: Dtype
DTYPE_INT8: Dtype
DTYPE_UINT16: Dtype
DTYPE_INT16: Dtype
DTYPE_INT32: Dtype
DTYPE_INT64: Dtype
DTYPE_FLOAT16: Dtype
DTYPE_BFLOAT16: Dtype
DTYPE_FLOAT32: Dtype
DTYPE_FLOAT64: Dtype
DTYPE_UINT32: Dtype
DTYPE_UINT64: Dtype
FLOW_RESIZE_UNSPECIFIED: FlowResize
FLOW_RESIZE_SCALE: FlowResize
FLOW_RESIZE_KEEP: FlowResize
DISPARITY_UNSPECIFIED: Disparity
DISPARITY_LEFT: Disparity
DISPARITY_RIGHT: Disparity
REDUCE_UNSPECIFIED: Reduce
REDUCE_SUM: Reduce
REDUCE_AVERAGE: Reduce
REDUCE_LINEAR: Reduce
REDUCE_SOFTMAX: Reduce
REDUCE_MAX: Reduce
VECTOR_ORDER_UNSPECIFIED: VectorOrder
VECTOR_ORDER_XY: VectorOrder
VECTOR_ORDER_YX: VectorOrder
TIES_UNSPECIFIED: Ties
TIES_EVEN: Ties
TIES_UP: Ties
SUBSAMPLING_UNSPECIFIED: Subsampling
SUBSAMPLING_420: Subsampling
SUBSAMPLING_422: Subsampling
SUBSAMPLING_444: Subsampling
ESTIMATE_UNSPECIFIED: Estimate
ESTIMATE_SIMILARITY: Estimate
ESTIMATE_AFFINE: Estimate
ESTIMATE_PERSPECTIVE: Estimate
FIT_UNSPECIFIED: Fit
FIT_STRETCH: Fit
FIT_CONTAIN: Fit
FIT_COVER: Fit
FIT_PAD: Fit
FLIP_UNSPECIFIED: Flip
FLIP_X: Flip
FLIP_Y: Flip
FLIP_XY: Flip
MAP_UNITS_UNSPECIFIED: MapUnits
MAP_UNITS_PIXELS: MapUnits
MAP_UNITS_ST: MapUnits
COLORSPACE_UNSPECIFIED: Colorspace
COLORSPACE_SRGB: Colorspace
CAMERA_MODEL_UNSPECIFIED: CameraModel
CAMERA_MODEL_PINHOLE: CameraModel
CAMERA_MODEL_FISHEYE: CameraModel
CAMERA_RESIZE_UNSPECIFIED: CameraResize
CAMERA_RESIZE_SCALE: CameraResize
STEREO_SIDE_UNSPECIFIED: StereoSide
STEREO_SIDE_LEFT: StereoSide
STEREO_SIDE_RIGHT: StereoSide

class WarpRequest(_message.Message):
    __slots__ = ("image", "flow", "field_id", "input", "output", "mode", "antialias", "padding", "fill", "deterministic", "flow_scale", "flow_resize", "disparity", "backward_flow", "ties", "nodata")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    FLOW_SCALE_FIELD_NUMBER: _ClassVar[int]
    FLOW_RESIZE_FIELD_NUMBER: _ClassVar[int]
    DISPARITY_FIELD_NUMBER: _ClassVar[int]
    BACKWARD_FLOW_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    flow: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    flow_scale: float
    flow_resize: FlowResize
    disparity: Disparity
    backward_flow: _containers.RepeatedCompositeFieldContainer[Input]
    ties: Ties
    nodata: float
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., flow_scale: _Optional[float] = ..., flow_resize: _Optional[_Union[FlowResize, str]] = ..., disparity: _Optional[_Union[Disparity, str]] = ..., backward_flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., ties: _Optional[_Union[Ties, str]] = ..., nodata: _Optional[float] = ...) -> None: ...

class RemapRequest(_message.Message):
    __slots__ = ("image", "map", "field_id", "input", "output", "mode", "antialias", "padding", "fill", "deterministic", "ties", "nodata")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    map: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    ties: Ties
    nodata: float
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., map: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., ties: _Optional[_Union[Ties, str]] = ..., nodata: _Optional[float] = ...) -> None: ...

class GridSampleRequest(_message.Message):
    __slots__ = ("image", "grid", "field_id", "input", "output", "mode", "antialias", "padding", "fill", "deterministic", "align_corners", "ties", "nodata")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    grid: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    align_corners: bool
    ties: Ties
    nodata: float
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., grid: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., align_corners: _Optional[bool] = ..., ties: _Optional[_Union[Ties, str]] = ..., nodata: _Optional[float] = ...) -> None: ...

class TransformRequest(_message.Message):
    __slots__ = ("image", "input", "output", "mode", "antialias", "padding", "fill", "deterministic", "matrix", "inverse", "width", "height", "depth", "matrices", "points", "to_points", "estimate", "ties", "nodata", "return_matrix", "rotate", "angles", "flip", "expand", "onto", "feather")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    INVERSE_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    MATRICES_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    TO_POINTS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    RETURN_MATRIX_FIELD_NUMBER: _ClassVar[int]
    ROTATE_FIELD_NUMBER: _ClassVar[int]
    ANGLES_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    EXPAND_FIELD_NUMBER: _ClassVar[int]
    ONTO_FIELD_NUMBER: _ClassVar[int]
    FEATHER_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    matrix: _containers.RepeatedScalarFieldContainer[float]
    inverse: bool
    width: int
    height: int
    depth: int
    matrices: Array
    points: Array
    to_points: Array
    estimate: Estimate
    ties: Ties
    nodata: float
    return_matrix: bool
    rotate: float
    angles: Array
    flip: Flip
    expand: bool
    onto: _containers.RepeatedCompositeFieldContainer[Input]
    feather: float
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., matrix: _Optional[_Iterable[float]] = ..., inverse: _Optional[bool] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., depth: _Optional[int] = ..., matrices: _Optional[_Union[Array, _Mapping]] = ..., points: _Optional[_Union[Array, _Mapping]] = ..., to_points: _Optional[_Union[Array, _Mapping]] = ..., estimate: _Optional[_Union[Estimate, str]] = ..., ties: _Optional[_Union[Ties, str]] = ..., nodata: _Optional[float] = ..., return_matrix: _Optional[bool] = ..., rotate: _Optional[float] = ..., angles: _Optional[_Union[Array, _Mapping]] = ..., flip: _Optional[_Union[Flip, str]] = ..., expand: _Optional[bool] = ..., onto: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., feather: _Optional[float] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("image", "input", "output", "mode", "antialias", "fill", "deterministic", "width", "height", "depth", "scale", "align_corners", "shrink_on_load", "scales", "boxes", "fit", "nodata", "return_matrix", "spacing", "upscale")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    SHRINK_ON_LOAD_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    FIT_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    RETURN_MATRIX_FIELD_NUMBER: _ClassVar[int]
    SPACING_FIELD_NUMBER: _ClassVar[int]
    UPSCALE_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    width: int
    height: int
    depth: int
    scale: float
    align_corners: bool
    shrink_on_load: bool
    scales: _containers.RepeatedScalarFieldContainer[float]
    boxes: Array
    fit: Fit
    nodata: float
    return_matrix: bool
    spacing: _containers.RepeatedScalarFieldContainer[float]
    upscale: bool
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., depth: _Optional[int] = ..., scale: _Optional[float] = ..., align_corners: _Optional[bool] = ..., shrink_on_load: _Optional[bool] = ..., scales: _Optional[_Iterable[float]] = ..., boxes: _Optional[_Union[Array, _Mapping]] = ..., fit: _Optional[_Union[Fit, str]] = ..., nodata: _Optional[float] = ..., return_matrix: _Optional[bool] = ..., spacing: _Optional[_Iterable[float]] = ..., upscale: _Optional[bool] = ...) -> None: ...

class ReprojectRequest(_message.Message):
    __slots__ = ("image", "camera", "input", "output", "mode", "antialias", "padding", "fill", "deterministic", "to_camera", "model", "side", "fov", "width", "height", "yaw", "pitch", "roll", "ties", "nodata", "rotation", "camera_resize", "camera_name", "onto", "feather")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    TO_CAMERA_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SIDE_FIELD_NUMBER: _ClassVar[int]
    FOV_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    YAW_FIELD_NUMBER: _ClassVar[int]
    PITCH_FIELD_NUMBER: _ClassVar[int]
    ROLL_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    ROTATION_FIELD_NUMBER: _ClassVar[int]
    CAMERA_RESIZE_FIELD_NUMBER: _ClassVar[int]
    CAMERA_NAME_FIELD_NUMBER: _ClassVar[int]
    ONTO_FIELD_NUMBER: _ClassVar[int]
    FEATHER_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    camera: _containers.RepeatedCompositeFieldContainer[Input]
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    to_camera: _containers.RepeatedCompositeFieldContainer[Input]
    model: CameraModel
    side: StereoSide
    fov: float
    width: int
    height: int
    yaw: float
    pitch: float
    roll: float
    ties: Ties
    nodata: float
    rotation: Array
    camera_resize: CameraResize
    camera_name: str
    onto: _containers.RepeatedCompositeFieldContainer[Input]
    feather: float
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., camera: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., to_camera: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., model: _Optional[_Union[CameraModel, str]] = ..., side: _Optional[_Union[StereoSide, str]] = ..., fov: _Optional[float] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., yaw: _Optional[float] = ..., pitch: _Optional[float] = ..., roll: _Optional[float] = ..., ties: _Optional[_Union[Ties, str]] = ..., nodata: _Optional[float] = ..., rotation: _Optional[_Union[Array, _Mapping]] = ..., camera_resize: _Optional[_Union[CameraResize, str]] = ..., camera_name: _Optional[str] = ..., onto: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., feather: _Optional[float] = ...) -> None: ...

class ChainRequest(_message.Message):
    __slots__ = ("image", "labels", "steps", "input", "output", "mode", "antialias", "padding", "fill", "deterministic", "points", "boxes", "label_fill", "source_size", "reverse", "ties", "nodata", "return_matrix", "onto", "feather", "flow", "backward_flow", "map", "grid", "camera", "to_camera")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    LABEL_FILL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_SIZE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    NODATA_FIELD_NUMBER: _ClassVar[int]
    RETURN_MATRIX_FIELD_NUMBER: _ClassVar[int]
    ONTO_FIELD_NUMBER: _ClassVar[int]
    FEATHER_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    BACKWARD_FLOW_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    TO_CAMERA_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    labels: _containers.RepeatedCompositeFieldContainer[Input]
    steps: str
    input: InputOptions
    output: OutputOptions
    mode: Mode
    antialias: bool
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    points: Array
    boxes: Array
    label_fill: _containers.RepeatedScalarFieldContainer[float]
    source_size: _containers.RepeatedScalarFieldContainer[int]
    reverse: bool
    ties: Ties
    nodata: float
    return_matrix: bool
    onto: _containers.RepeatedCompositeFieldContainer[Input]
    feather: float
    flow: _containers.RepeatedCompositeFieldContainer[Input]
    backward_flow: _containers.RepeatedCompositeFieldContainer[Input]
    map: _containers.RepeatedCompositeFieldContainer[Input]
    grid: _containers.RepeatedCompositeFieldContainer[Input]
    camera: _containers.RepeatedCompositeFieldContainer[Input]
    to_camera: _containers.RepeatedCompositeFieldContainer[Input]
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., labels: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., steps: _Optional[str] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., antialias: _Optional[bool] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., points: _Optional[_Union[Array, _Mapping]] = ..., boxes: _Optional[_Union[Array, _Mapping]] = ..., label_fill: _Optional[_Iterable[float]] = ..., source_size: _Optional[_Iterable[int]] = ..., reverse: _Optional[bool] = ..., ties: _Optional[_Union[Ties, str]] = ..., nodata: _Optional[float] = ..., return_matrix: _Optional[bool] = ..., onto: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., feather: _Optional[float] = ..., flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., backward_flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., map: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., grid: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., camera: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., to_camera: _Optional[_Iterable[_Union[Input, _Mapping]]] = ...) -> None: ...

class FlowComposeRequest(_message.Message):
    __slots__ = ("flow", "then", "field_id", "options")
    FLOW_FIELD_NUMBER: _ClassVar[int]
    THEN_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    flow: _containers.RepeatedCompositeFieldContainer[Input]
    then: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    options: FlowOptions
    def __init__(self, flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., then: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., options: _Optional[_Union[FlowOptions, _Mapping]] = ...) -> None: ...

class FlowInvertRequest(_message.Message):
    __slots__ = ("flow", "field_id", "options")
    FLOW_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    flow: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    options: FlowOptions
    def __init__(self, flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., options: _Optional[_Union[FlowOptions, _Mapping]] = ...) -> None: ...

class FlowResizeRequest(_message.Message):
    __slots__ = ("flow", "field_id", "options", "width", "height", "depth", "scale", "scales")
    FLOW_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    flow: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    options: FlowOptions
    width: int
    height: int
    depth: int
    scale: float
    scales: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., options: _Optional[_Union[FlowOptions, _Mapping]] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., depth: _Optional[int] = ..., scale: _Optional[float] = ..., scales: _Optional[_Iterable[float]] = ...) -> None: ...

class FlowOptions(_message.Message):
    __slots__ = ("field_key", "vector_axis", "vector_order", "field_nodata", "flow_scale", "disparity", "format", "precision", "store", "map_units")
    FIELD_KEY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_AXIS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ORDER_FIELD_NUMBER: _ClassVar[int]
    FIELD_NODATA_FIELD_NUMBER: _ClassVar[int]
    FLOW_SCALE_FIELD_NUMBER: _ClassVar[int]
    DISPARITY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    MAP_UNITS_FIELD_NUMBER: _ClassVar[int]
    field_key: str
    vector_axis: VectorAxis
    vector_order: VectorOrder
    field_nodata: float
    flow_scale: float
    disparity: Disparity
    format: Format
    precision: Precision
    store: bool
    map_units: MapUnits
    def __init__(self, field_key: _Optional[str] = ..., vector_axis: _Optional[_Union[VectorAxis, str]] = ..., vector_order: _Optional[_Union[VectorOrder, str]] = ..., field_nodata: _Optional[float] = ..., flow_scale: _Optional[float] = ..., disparity: _Optional[_Union[Disparity, str]] = ..., format: _Optional[_Union[Format, str]] = ..., precision: _Optional[_Union[Precision, str]] = ..., store: _Optional[bool] = ..., map_units: _Optional[_Union[MapUnits, str]] = ...) -> None: ...

class SplatRequest(_message.Message):
    __slots__ = ("image", "flow", "field_id", "input", "output", "mode", "padding", "fill", "deterministic", "flow_scale", "flow_resize", "disparity", "weight", "reduce")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    FLOW_SCALE_FIELD_NUMBER: _ClassVar[int]
    FLOW_RESIZE_FIELD_NUMBER: _ClassVar[int]
    DISPARITY_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    image: _containers.RepeatedCompositeFieldContainer[Input]
    flow: _containers.RepeatedCompositeFieldContainer[Input]
    field_id: str
    input: InputOptions
    output: OutputOptions
    mode: Mode
    padding: _containers.RepeatedScalarFieldContainer[Padding]
    fill: _containers.RepeatedScalarFieldContainer[float]
    deterministic: bool
    flow_scale: float
    flow_resize: FlowResize
    disparity: Disparity
    weight: _containers.RepeatedCompositeFieldContainer[Input]
    reduce: Reduce
    def __init__(self, image: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., flow: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., field_id: _Optional[str] = ..., input: _Optional[_Union[InputOptions, _Mapping]] = ..., output: _Optional[_Union[OutputOptions, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., padding: _Optional[_Iterable[_Union[Padding, str]]] = ..., fill: _Optional[_Iterable[float]] = ..., deterministic: _Optional[bool] = ..., flow_scale: _Optional[float] = ..., flow_resize: _Optional[_Union[FlowResize, str]] = ..., disparity: _Optional[_Union[Disparity, str]] = ..., weight: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., reduce: _Optional[_Union[Reduce, str]] = ...) -> None: ...

class BackwardRequest(_message.Message):
    __slots__ = ("warp", "remap", "grid_sample", "transform", "resize", "splat", "reproject", "grad")
    WARP_FIELD_NUMBER: _ClassVar[int]
    REMAP_FIELD_NUMBER: _ClassVar[int]
    GRID_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    SPLAT_FIELD_NUMBER: _ClassVar[int]
    REPROJECT_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    warp: WarpRequest
    remap: RemapRequest
    grid_sample: GridSampleRequest
    transform: TransformRequest
    resize: ResizeRequest
    splat: SplatRequest
    reproject: ReprojectRequest
    grad: _containers.RepeatedCompositeFieldContainer[Input]
    def __init__(self, warp: _Optional[_Union[WarpRequest, _Mapping]] = ..., remap: _Optional[_Union[RemapRequest, _Mapping]] = ..., grid_sample: _Optional[_Union[GridSampleRequest, _Mapping]] = ..., transform: _Optional[_Union[TransformRequest, _Mapping]] = ..., resize: _Optional[_Union[ResizeRequest, _Mapping]] = ..., splat: _Optional[_Union[SplatRequest, _Mapping]] = ..., reproject: _Optional[_Union[ReprojectRequest, _Mapping]] = ..., grad: _Optional[_Iterable[_Union[Input, _Mapping]]] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("warp", "remap", "grid_sample", "transform", "resize", "splat", "backward", "reproject", "flow_compose", "flow_invert", "flow_resize", "chain")
    WARP_FIELD_NUMBER: _ClassVar[int]
    REMAP_FIELD_NUMBER: _ClassVar[int]
    GRID_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    SPLAT_FIELD_NUMBER: _ClassVar[int]
    BACKWARD_FIELD_NUMBER: _ClassVar[int]
    REPROJECT_FIELD_NUMBER: _ClassVar[int]
    FLOW_COMPOSE_FIELD_NUMBER: _ClassVar[int]
    FLOW_INVERT_FIELD_NUMBER: _ClassVar[int]
    FLOW_RESIZE_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    warp: WarpRequest
    remap: RemapRequest
    grid_sample: GridSampleRequest
    transform: TransformRequest
    resize: ResizeRequest
    splat: SplatRequest
    backward: BackwardRequest
    reproject: ReprojectRequest
    flow_compose: FlowComposeRequest
    flow_invert: FlowInvertRequest
    flow_resize: FlowResizeRequest
    chain: ChainRequest
    def __init__(self, warp: _Optional[_Union[WarpRequest, _Mapping]] = ..., remap: _Optional[_Union[RemapRequest, _Mapping]] = ..., grid_sample: _Optional[_Union[GridSampleRequest, _Mapping]] = ..., transform: _Optional[_Union[TransformRequest, _Mapping]] = ..., resize: _Optional[_Union[ResizeRequest, _Mapping]] = ..., splat: _Optional[_Union[SplatRequest, _Mapping]] = ..., backward: _Optional[_Union[BackwardRequest, _Mapping]] = ..., reproject: _Optional[_Union[ReprojectRequest, _Mapping]] = ..., flow_compose: _Optional[_Union[FlowComposeRequest, _Mapping]] = ..., flow_invert: _Optional[_Union[FlowInvertRequest, _Mapping]] = ..., flow_resize: _Optional[_Union[FlowResizeRequest, _Mapping]] = ..., chain: _Optional[_Union[ChainRequest, _Mapping]] = ...) -> None: ...

class FrameReply(_message.Message):
    __slots__ = ("index", "reply", "error")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    index: int
    reply: Reply
    error: Error
    def __init__(self, index: _Optional[int] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("method", "length", "data")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    method: str
    length: int
    data: bytes
    def __init__(self, method: _Optional[str] = ..., length: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class StoreFieldRequest(_message.Message):
    __slots__ = ("field", "field_key", "vector_axis", "vector_order", "field_nodata", "map_units")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    FIELD_KEY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_AXIS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ORDER_FIELD_NUMBER: _ClassVar[int]
    FIELD_NODATA_FIELD_NUMBER: _ClassVar[int]
    MAP_UNITS_FIELD_NUMBER: _ClassVar[int]
    field: Input
    field_key: str
    vector_axis: VectorAxis
    vector_order: VectorOrder
    field_nodata: float
    map_units: MapUnits
    def __init__(self, field: _Optional[_Union[Input, _Mapping]] = ..., field_key: _Optional[str] = ..., vector_axis: _Optional[_Union[VectorAxis, str]] = ..., vector_order: _Optional[_Union[VectorOrder, str]] = ..., field_nodata: _Optional[float] = ..., map_units: _Optional[_Union[MapUnits, str]] = ...) -> None: ...

class StoreFieldReply(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class FlowViewRequest(_message.Message):
    __slots__ = ("flow", "field_key", "vector_axis", "max_flow", "disparity", "vector_order", "field_nodata", "map_units")
    FLOW_FIELD_NUMBER: _ClassVar[int]
    FIELD_KEY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_AXIS_FIELD_NUMBER: _ClassVar[int]
    MAX_FLOW_FIELD_NUMBER: _ClassVar[int]
    DISPARITY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ORDER_FIELD_NUMBER: _ClassVar[int]
    FIELD_NODATA_FIELD_NUMBER: _ClassVar[int]
    MAP_UNITS_FIELD_NUMBER: _ClassVar[int]
    flow: Input
    field_key: str
    vector_axis: VectorAxis
    max_flow: float
    disparity: Disparity
    vector_order: VectorOrder
    field_nodata: float
    map_units: MapUnits
    def __init__(self, flow: _Optional[_Union[Input, _Mapping]] = ..., field_key: _Optional[str] = ..., vector_axis: _Optional[_Union[VectorAxis, str]] = ..., max_flow: _Optional[float] = ..., disparity: _Optional[_Union[Disparity, str]] = ..., vector_order: _Optional[_Union[VectorOrder, str]] = ..., field_nodata: _Optional[float] = ..., map_units: _Optional[_Union[MapUnits, str]] = ...) -> None: ...

class FlowViewReply(_message.Message):
    __slots__ = ("png",)
    PNG_FIELD_NUMBER: _ClassVar[int]
    png: bytes
    def __init__(self, png: _Optional[bytes] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("file", "tensor")
    FILE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    tensor: Tensor
    def __init__(self, file: _Optional[bytes] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: Dtype
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[_Union[Dtype, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Array(_message.Message):
    __slots__ = ("shape", "values")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class InputOptions(_message.Message):
    __slots__ = ("layout", "exif_orientation", "premultiply", "image_key", "field_key", "vector_axis", "vector_order", "field_nodata", "linear_light", "colorspace", "map_units")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    EXIF_ORIENTATION_FIELD_NUMBER: _ClassVar[int]
    PREMULTIPLY_FIELD_NUMBER: _ClassVar[int]
    IMAGE_KEY_FIELD_NUMBER: _ClassVar[int]
    FIELD_KEY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_AXIS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ORDER_FIELD_NUMBER: _ClassVar[int]
    FIELD_NODATA_FIELD_NUMBER: _ClassVar[int]
    LINEAR_LIGHT_FIELD_NUMBER: _ClassVar[int]
    COLORSPACE_FIELD_NUMBER: _ClassVar[int]
    MAP_UNITS_FIELD_NUMBER: _ClassVar[int]
    layout: Layout
    exif_orientation: bool
    premultiply: bool
    image_key: str
    field_key: str
    vector_axis: VectorAxis
    vector_order: VectorOrder
    field_nodata: float
    linear_light: bool
    colorspace: Colorspace
    map_units: MapUnits
    def __init__(self, layout: _Optional[_Union[Layout, str]] = ..., exif_orientation: _Optional[bool] = ..., premultiply: _Optional[bool] = ..., image_key: _Optional[str] = ..., field_key: _Optional[str] = ..., vector_axis: _Optional[_Union[VectorAxis, str]] = ..., vector_order: _Optional[_Union[VectorOrder, str]] = ..., field_nodata: _Optional[float] = ..., linear_light: _Optional[bool] = ..., colorspace: _Optional[_Union[Colorspace, str]] = ..., map_units: _Optional[_Union[MapUnits, str]] = ...) -> None: ...

class OutputOptions(_message.Message):
    __slots__ = ("format", "precision", "mask", "quality", "range", "subsampling", "out_layout", "channels", "mean", "std", "fill_color")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    SUBSAMPLING_FIELD_NUMBER: _ClassVar[int]
    OUT_LAYOUT_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    STD_FIELD_NUMBER: _ClassVar[int]
    FILL_COLOR_FIELD_NUMBER: _ClassVar[int]
    format: Format
    precision: Precision
    mask: bool
    quality: int
    range: _containers.RepeatedScalarFieldContainer[float]
    subsampling: Subsampling
    out_layout: Layout
    channels: _containers.RepeatedScalarFieldContainer[int]
    mean: _containers.RepeatedScalarFieldContainer[float]
    std: _containers.RepeatedScalarFieldContainer[float]
    fill_color: str
    def __init__(self, format: _Optional[_Union[Format, str]] = ..., precision: _Optional[_Union[Precision, str]] = ..., mask: _Optional[bool] = ..., quality: _Optional[int] = ..., range: _Optional[_Iterable[float]] = ..., subsampling: _Optional[_Union[Subsampling, str]] = ..., out_layout: _Optional[_Union[Layout, str]] = ..., channels: _Optional[_Iterable[int]] = ..., mean: _Optional[_Iterable[float]] = ..., std: _Optional[_Iterable[float]] = ..., fill_color: _Optional[str] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("results", "timing", "batch_size", "backend", "request_id", "warnings", "field_id")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    FIELD_ID_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[Result]
    timing: Timing
    batch_size: int
    backend: str
    request_id: str
    warnings: _containers.RepeatedCompositeFieldContainer[RequestWarning]
    field_id: str
    def __init__(self, results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., batch_size: _Optional[int] = ..., backend: _Optional[str] = ..., request_id: _Optional[str] = ..., warnings: _Optional[_Iterable[_Union[RequestWarning, _Mapping]]] = ..., field_id: _Optional[str] = ...) -> None: ...

class RequestWarning(_message.Message):
    __slots__ = ("code", "detail")
    CODE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    code: str
    detail: str
    def __init__(self, code: _Optional[str] = ..., detail: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("file", "media_type", "tensors", "exif_orientation", "target")
    class TensorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    FILE_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    EXIF_ORIENTATION_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    media_type: str
    tensors: _containers.MessageMap[str, Tensor]
    exif_orientation: int
    target: str
    def __init__(self, file: _Optional[bytes] = ..., media_type: _Optional[str] = ..., tensors: _Optional[_Mapping[str, Tensor]] = ..., exif_orientation: _Optional[int] = ..., target: _Optional[str] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("decode_ms", "queue_ms", "compute_ms", "encode_ms")
    DECODE_MS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_MS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_MS_FIELD_NUMBER: _ClassVar[int]
    ENCODE_MS_FIELD_NUMBER: _ClassVar[int]
    decode_ms: float
    queue_ms: float
    compute_ms: float
    encode_ms: float
    def __init__(self, decode_ms: _Optional[float] = ..., queue_ms: _Optional[float] = ..., compute_ms: _Optional[float] = ..., encode_ms: _Optional[float] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "detail", "http_status", "retry_after_seconds")
    CODE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    HTTP_STATUS_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    code: str
    detail: str
    http_status: int
    retry_after_seconds: float
    def __init__(self, code: _Optional[str] = ..., detail: _Optional[str] = ..., http_status: _Optional[int] = ..., retry_after_seconds: _Optional[float] = ...) -> None: ...
