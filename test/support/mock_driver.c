// A stand-in for libcuda.so.1. A launch goes to a hook, and a tensor map holds its arguments.
#include <cuda.h>
#include <stdint.h>
#include <string.h>

void (*on_launch)(const CUlaunchConfig *, CUfunction, void **);
long encodings;
static __thread CUcontext context;
static long modules;

#define SUCCEED(name, parameters, effect) \
  CUresult name parameters {              \
    effect;                               \
    return CUDA_SUCCESS;                  \
  }

SUCCEED(cuLaunchKernelEx, (const CUlaunchConfig *c, CUfunction f, void **p, void **extra),
        if (on_launch) on_launch(c, f, p))
SUCCEED(cuCtxGetCurrent, (CUcontext * c), *c = context)
SUCCEED(cuCtxSetCurrent, (CUcontext c), context = c)
SUCCEED(cuCtxGetDevice, (CUdevice * d), *d = 0)
SUCCEED(cuStreamIsCapturing, (CUstream s, CUstreamCaptureStatus *status), *status = 0)
SUCCEED(cuCtxGetLimit, (size_t * value, CUlimit limit), )
SUCCEED(cuCtxSetLimit, (CUlimit limit, size_t value), )
SUCCEED(cuDeviceGet, (CUdevice * d, int ordinal), *d = 0)
SUCCEED(cuDeviceGetAttribute, (int *value, CUdevice_attribute a, CUdevice d), *value = 232448)
SUCCEED(cuDevicePrimaryCtxRetain, (CUcontext * c, CUdevice d), *c = (CUcontext)8)
SUCCEED(cuDriverGetVersion, (int *version), *version = 13020)
SUCCEED(cuFuncGetAttribute, (int *value, CUfunction_attribute a, CUfunction f),
        *value = a == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0)
SUCCEED(cuFuncSetAttribute, (CUfunction f, CUfunction_attribute a, int value), )
SUCCEED(cuFuncSetCacheConfig, (CUfunction f, CUfunc_cache c), )
SUCCEED(cuGetErrorString, (CUresult e, const char **text), *text = "refused by the mock")
SUCCEED(cuModuleGetFunction, (CUfunction * f, CUmodule m, const char *name), *f = (CUfunction)m)
SUCCEED(cuModuleLoadData, (CUmodule * m, const void *image), *m = (CUmodule)++modules)
SUCCEED(cuModuleUnload, (CUmodule m), )
SUCCEED(cuPointerGetAttribute, (void *value, CUpointer_attribute a, CUdeviceptr p),
        *(CUdeviceptr *)value = p)

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *shape, const cuuint64_t *strides,
                                const cuuint32_t *block, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (!context)
    return CUDA_ERROR_INVALID_CONTEXT;
  if ((uint64_t)address % 16)
    return CUDA_ERROR_INVALID_VALUE;
  uint64_t *words = memset(map, 0, sizeof *map);
  words[0] = (uint64_t)address;
  words[15] = type << 16 | swizzle << 8 | fill;
  for (unsigned dim = 0; dim < rank; ++dim) {
    uint64_t stride = dim ? strides[dim - 1] : 0;
    if (!shape[dim] || shape[dim] > 1ull << 32 || block[dim] > 256 || stride % 16 || stride >> 40)
      return CUDA_ERROR_INVALID_VALUE;
    words[1 + dim] = shape[dim] | (uint64_t)block[dim] << 40;
    words[6 + dim] = stride;
  }
  ++encodings;
  return CUDA_SUCCESS;
}

// The extents of a launch's clusters, or of its preferred ones, as decimal digits; else 0.
int cluster_of(const CUlaunchConfig *config, int preferred) {
  for (unsigned at = 0; at < config->numAttrs; ++at) {
    CUlaunchAttribute *each = config->attrs + at;
    if (each->id == (preferred ? CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION
                               : CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION))
      return 100 * each->value.clusterDim.x + 10 * each->value.clusterDim.y +
             each->value.clusterDim.z;
  }
  return 0;
}
