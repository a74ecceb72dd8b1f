#ifndef TLX_DIALECT_TLX_TD
#define TLX_DIALECT_TLX_TD

include "tlx/Dialect/AMDOps.td"
include "tlx/Dialect/RegisterOps.td"
include "tlx/Dialect/TaskOps.td"
include "tlx/Dialect/BufferOps.td"
include "tlx/Dialect/SyncOps.td"
include "tlx/Dialect/GridOps.td"
include "tlx/Dialect/CopyOps.td"
include "tlx/Dialect/ComputeOps.td"
include "tlx/Dialect/BlackwellOps.td"
include "tlx/Dialect/TdmOps.td"
include "tlx/Dialect/ProfileOps.td"

#endif
