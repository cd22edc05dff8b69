#pragma once

namespace sparsesmith::sql {

/// Names a SQLite VFS that only reads its files, and keeps what SQLite writes to them in memory. A reader
/// opens a cache through it to roll back a killed writer's journal, without changing either file.
const char* overlay_vfs();

}  // namespace sparsesmith::sql
