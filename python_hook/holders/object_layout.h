// The offsets of the CPython fields that the walk reads, by version. See also hooks/frame_layout.h.
#pragma once

#include "python_hook/hooks/frame_layout.h"

namespace epochalloc::holders {

struct ObjectLayout {
  int16_t minor_version;
  int16_t thread_dict;
  int16_t thread_context;
  int16_t frame_locals;
  int16_t generator_frame;  // embedded; in 3.10 a generator refers to a frame object
  int16_t type_shared_keys;
  int16_t tuple_items;
};

inline constexpr ObjectLayout kObjectLayouts[] = {
    {10, 152, 240, 352, 0, 872, 24}, {11, 128, 224, 72, 80, 872, 24},
    {12, 112, 208, 72, 72, 880, 24}, {13, 128, 208, 72, 72, 880, 24},
    {14, 128, 208, 80, 72, 880, 32}, {15, 152, 232, 80, 72, 888, 32},
};

// The rest are the same in each version that has them.
using python::kObjectLength;
using python::kObjectType;
inline constexpr int kHeaderBytes = 16;     // of PyObject, and of the GC header that precedes it
inline constexpr int kManagedDict = -24;    // from 3.11; in 3.12 it may be tagged values instead
inline constexpr int kManagedValues = -32;  // 3.11

inline constexpr int kTypeName = 24;
inline constexpr int kTypeBasicSize = 32;
inline constexpr int kTypeFlags = 168;
inline constexpr int kTypeTraverse = 184;
inline constexpr int kTypeWeakListOffset = 208;
inline constexpr int kTypeMembers = 240;
inline constexpr int kTypeBase = 256;
inline constexpr int kTypeDictOffset = 288;
inline constexpr int kTypeIsCollectable = 328;
inline constexpr uint64_t kHasInlineValues = 1 << 2;  // from 3.13
inline constexpr uint64_t kHasManagedDict = 1 << 4;   // from 3.11
inline constexpr uint64_t kIsHeapType = 1 << 9;
inline constexpr uint64_t kIsCollectable = 1 << 14;
inline constexpr uint64_t kIsException = 1 << 30;

inline constexpr int kListItems = 24;
inline constexpr int kDictKeys = 32;
inline constexpr int kDictValues = 40;
inline constexpr int kSetTable = 40;
inline constexpr int kByteArrayBytes = 32;
inline constexpr int kModuleDict = 16;
inline constexpr int kCellContents = 16;
inline constexpr int kContextVariableName = 16;
inline constexpr int kFunctionGlobals = 16;
inline constexpr int kFunctionCode = 48;
inline constexpr int kFunctionDefaults = 56;
inline constexpr int kFunctionKeywordDefaults = 64;
inline constexpr int kFunctionClosure = 72;
inline constexpr int kFrameObjectFrame = 24;  // from 3.11
inline constexpr int kGeneratorCode310 = 24;
inline constexpr int kCodeConstants = 24;     // from 3.11
inline constexpr int kCodeStackSize310 = 32;  // later it is just before the first line
inline constexpr int kCodeConstants310 = 48;
inline constexpr int kCodeLocalNames = 96;                 // from 3.11
inline constexpr int kCodeLocalNames310[] = {72, 88, 80};  // plain locals, cells, free variables

// In the keys that a class's instances share, from 3.11.
inline constexpr int kKeysIndexBytesLog2 = 9;
inline constexpr int kKeysEntryCount = 24;
inline constexpr int kKeysIndices = 32;
inline constexpr int kKeysEntryBytes = 16;

// numpy's ABI fixes these.
inline constexpr int kArrayData = 16;
inline constexpr int kArrayShape = 32;
inline constexpr int kArrayBase = 48;
inline constexpr int kArrayDescriptor = 56;
inline constexpr int kDescriptorKind = 24;

}  // namespace epochalloc::holders
