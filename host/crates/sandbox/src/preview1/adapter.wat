;; WASI preview 1, as far as Go's runtime and standard library import it. There are no files, sockets
;; or environment variables. A function returns an errno: 0 is success, 8 a bad file descriptor and
;; 52 not supported.
(module
  (import "env" "memory" (memory 0))
  (import "oarlock:preview1/system" "now" (func $now (result i64)))
  (import "oarlock:preview1/system" "random" (func $random (result i64)))
  (import "oarlock:preview1/system" "seed" (func $seed (result i64)))
  (import "oarlock:preview1/system" "print" (func $print (param i32 i32)))

  ;; The monotonic clock, in nanoseconds. It advances a little on each reading, and at once by any
  ;; sleep. Initialisation starts it lower, so that it never runs backwards across the snapshot.
  (global $ticks (export "ticks") (mut i64) (i64.const 86400000000000))
  (global $is_paused (mut i32) (i32.const 0))

  ;; A component may not call the host while the host allocates in it, yet Go's collector can read
  ;; the clock then. So the SDK's allocator pauses the clock, by the name that wasmtime's adapter has.
  (func (export "adapter_monotonic_clock_set_paused") (param $is_paused i32)
    (global.set $is_paused (local.get $is_paused)))

  (func (export "clock_time_get") (param $clock i32) (param i64) (param $time i32) (result i32)
    (global.set $ticks (i64.add (global.get $ticks) (i64.const 1000)))
    (i64.store (local.get $time)
      (if (result i64) (i32.or (local.get $clock) (global.get $is_paused))
        (then (global.get $ticks))
        (else (call $now))))
    (i32.const 0))

  ;; Go's first subscription is always its timer, whose duration is at the offset 24.
  (func (export "poll_oneoff") (param $subscriptions i32) (param i32 i32) (param $events i32) (result i32)
    (global.set $ticks (i64.add (global.get $ticks) (i64.load offset=24 (local.get $subscriptions))))
    (i32.store (local.get $events) (i32.const 0))
    (i32.const 0))

  ;; The SDK also pauses the clock while it takes the seed for math/rand, which most calls never use.
  (func (export "random_get") (param $to i32) (param $length i32) (result i32)
    (local $bits i64)
    (local $index i32)
    (loop $next_byte
      (if (i32.lt_u (local.get $index) (local.get $length))
        (then
          (if (i32.eqz (i32.and (local.get $index) (i32.const 7)))
            (then
              (local.set $bits
                (if (result i64) (global.get $is_paused)
                  (then (call $seed))
                  (else (call $random))))))
          (i64.store8 (i32.add (local.get $to) (local.get $index)) (local.get $bits))
          (local.set $bits (i64.shr_u (local.get $bits) (i64.const 8)))
          (local.set $index (i32.add (local.get $index) (i32.const 1)))
          (br $next_byte))))
    (i32.const 0))

  ;; Prints the first buffer. That is a short write, so the caller comes back with the rest.
  (func (export "fd_write") (param i32) (param $buffers i32) (param i32) (param $written i32) (result i32)
    (call $print (i32.load (local.get $buffers)) (i32.load offset=4 (local.get $buffers)))
    (i32.store (local.get $written) (i32.load offset=4 (local.get $buffers)))
    (i32.const 0))

  ;; The only argument is the program's name, "p". Some libraries panic if there is none.
  (func (export "args_sizes_get") (param $count i32) (param $bytes i32) (result i32)
    (i32.store (local.get $count) (i32.const 1))
    (i32.store (local.get $bytes) (i32.const 2))
    (i32.const 0))

  (func (export "args_get") (param $pointers i32) (param $text i32) (result i32)
    (i32.store (local.get $pointers) (local.get $text))
    (i32.store16 (local.get $text) (i32.const 0x70))
    (i32.const 0))

  (func (export "environ_sizes_get") (param $count i32) (param $bytes i32) (result i32)
    (i32.store (local.get $count) (i32.const 0))
    (i32.store (local.get $bytes) (i32.const 0))
    (i32.const 0))

  (func (export "environ_get") (param i32 i32) (result i32) (i32.const 0))
  (func (export "sched_yield") (result i32) (i32.const 0))
  (func (export "proc_exit") (param i32) (unreachable))

  (func (export "fd_close") (export "fd_sync") (param i32) (result i32) (i32.const 8))
  (func (export "fd_prestat_get") (export "fd_fdstat_get") (export "fd_fdstat_set_flags")
    (export "fd_filestat_get") (export "sock_shutdown") (param i32 i32) (result i32) (i32.const 8))
  (func (export "fd_prestat_dir_name") (export "path_create_directory") (export "path_remove_directory")
    (export "path_unlink_file") (export "sock_accept") (param i32 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_read") (param i32 i32 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_pread") (export "fd_pwrite") (export "fd_readdir")
    (param i32 i32 i32 i64 i32) (result i32) (i32.const 8))
  (func (export "fd_seek") (param i32 i64 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_filestat_set_size") (param i32 i64) (result i32) (i32.const 8))
  (func (export "fd_fdstat_set_rights") (param i32 i64 i64) (result i32) (i32.const 8))
  (func (export "path_filestat_get") (export "path_symlink") (param i32 i32 i32 i32 i32) (result i32) (i32.const 52))
  (func (export "path_readlink") (export "path_rename") (param i32 i32 i32 i32 i32 i32) (result i32) (i32.const 52))
  (func (export "path_link") (param i32 i32 i32 i32 i32 i32 i32) (result i32) (i32.const 52))
  (func (export "path_filestat_set_times") (param i32 i32 i32 i32 i64 i64 i32) (result i32) (i32.const 52))
  (func (export "path_open") (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32) (i32.const 52)))
