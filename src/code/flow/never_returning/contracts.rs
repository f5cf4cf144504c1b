//! The functions that a standard or an ABI says never return.

/// These leave for another frame by a jump or a return, so their own code cannot show that they never come back.
pub const LEAVE_FOR_ANOTHER_FRAME: [&[u8]; 9] = [
    b"longjmp",
    b"_longjmp",
    b"__longjmp",
    b"siglongjmp",
    b"__longjmp_chk",
    b"____longjmp_chk",
    b"_Unwind_Resume",
    b"__cxa_end_cleanup",
    b"__libc_unwind_longjmp",
];

/// Whether a function of this name in another module never returns. Each name is reserved by C, C++ or POSIX. BSD's
/// `err` and `errx` are not, and any library may have functions of those names that do return.
pub fn import_never_returns(name: &[u8]) -> bool {
    const NAMES: [&str; 31] = [
        "abort",
        "exit",
        "_exit",
        "_Exit",
        "quick_exit",
        "thrd_exit",
        "pthread_exit",
        "__assert",
        "__assert2",
        "__assert_fail",
        "__assert_func",
        "__assert_perror_fail",
        "__chk_fail",
        "__fortify_fail",
        "__libc_start_main",
        "__pthread_unwind_next",
        "__stack_chk_fail",
        "__stack_chk_fail_local",
        "__cxa_bad_cast",
        "__cxa_bad_typeid",
        "__cxa_call_terminate",
        "__cxa_call_unexpected",
        "__cxa_deleted_virtual",
        "__cxa_pure_virtual",
        "__cxa_rethrow",
        "__cxa_throw",
        "__cxa_throw_bad_array_new_length",
        "_ZSt9terminatev",
        "_ZSt10unexpectedv",
        "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE",
        "_ZSt21__glibcxx_assert_failPKciS0_S0_",
    ];
    NAMES.iter().any(|known| known.as_bytes() == name) || LEAVE_FOR_ANOTHER_FRAME.contains(&name) || is_thrower(name)
}

/// `std::__throw_length_error` and its kin, as libstdc++ and libc++ mangle them.
fn is_thrower(name: &[u8]) -> bool {
    let Some(rest) = name.strip_prefix(b"_ZSt").or_else(|| name.strip_prefix(b"_ZNSt3__1")) else { return false };
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    rest[digits..].starts_with(b"__throw_")
}
