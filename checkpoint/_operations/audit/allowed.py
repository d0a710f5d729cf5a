"""The classes and functions that a pickle may name: those that only build tensors and containers.

Names are exact. None of these imports or looks up anything by a name that it is given, so whatever
one of them calls has to be named by the pickle too.
"""

NESTED_LOADER = "torch.storage._load_from_bytes"
"""It unpickles its argument, so it is allowed only where that argument has been audited."""
JOBLIB_ARRAY = "joblib.numpy_pickle.NumpyArrayWrapper"
"""Only joblib steps over the elements that follow it. To any other loader they are opcodes."""

_STORAGES = (
    "BFloat16 Bool Byte Char ComplexDouble ComplexFloat Double Float Half Int Long QInt8 QInt32 "
    "QUInt2x4 QUInt4x2 QUInt8 Short Untyped"
)
_NUMPY_CORE = "multiarray._reconstruct multiarray.scalar numeric._frombuffer"
_BY_MODULE = {
    "_codecs": "encode",
    "argparse": "Namespace",
    "builtins": "bool bytearray bytes complex dict float frozenset int list long object range set "
    "slice str tuple unicode",
    "collections": "Counter OrderedDict defaultdict deque",
    "copyreg": "_reconstructor",
    "ml_dtypes": "bfloat16 float8_e4m3fn float8_e5m2",
    "numpy": "dtype ndarray",
    "numpy._core": _NUMPY_CORE,
    "numpy.core": _NUMPY_CORE,
    "pathlib": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pathlib._local": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "torch": " ".join(f"{kind}Storage {kind}Tensor" for kind in _STORAGES.split())
    + " Size Tensor device bfloat16 bool complex32 complex64 complex128 float16 float32 float64 "
    "float4_e2m1fn_x2 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64 qint8 qint32 quint2x4 quint4x2 quint8 "
    "per_channel_affine per_channel_affine_float_qparams per_channel_symmetric per_tensor_affine "
    "per_tensor_symmetric",
    "torch._dynamo.decorators": "_DimRange",
    "torch._tensor": "_rebuild_from_type _rebuild_from_type_v2",
    "torch._utils": "_rebuild_device_tensor_from_cpu_tensor _rebuild_device_tensor_from_numpy "
    "_rebuild_meta_tensor_no_storage _rebuild_nested_tensor _rebuild_parameter "
    "_rebuild_parameter_with_state _rebuild_qtensor _rebuild_sparse_tensor _rebuild_tensor "
    "_rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_wrapper_subclass",
    "torch.cuda": " ".join(f"{kind}Storage" for kind in _STORAGES.split()),
    "torch.distributed._mesh_layout": "_FlatLayout _MeshLayout",
    "torch.distributed.checkpoint.filesystem": "_StorageInfo",
    "torch.distributed.checkpoint.metadata": "BytesStorageMetadata ChunkStorageMetadata Metadata "
    "MetadataIndex StorageMeta TensorProperties TensorStorageMetadata _MEM_FORMAT_ENCODING",
    "torch.distributed.checkpoint.planner": "SavePlan TensorWriteData WriteItem WriteItemType",
    "torch.distributed.device_mesh": "DeviceMesh",
    "torch.distributed.tensor": "DTensor",
    "torch.distributed.tensor._dtensor_spec": "DTensorSpec ShardOrderEntry TensorMeta",
    "torch.distributed.tensor.placement_types": "Partial Replicate Shard _StridedShard",
    "torch.jit._pickle": "build_boollist build_doublelist build_intlist build_tensorlist "
    "restore_type_tag",
    "torch.nested._internal.nested_tensor": "NestedTensor _rebuild_njt",
    "torch.nn.parameter": "Parameter",
    "torch.serialization": "_get_layout",
    "torch.storage": "TypedStorage UntypedStorage",
    "torch.torch_version": "TorchVersion",
}
ALLOWED = frozenset(f"{at}.{name}" for at, names in _BY_MODULE.items() for name in names.split())
