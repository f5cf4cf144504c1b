# ldmark_link(TARGET [KEY[=VALUE]]...) sends one target's link through ldmark, with those link options.
find_program(LDMARK_PROGRAM ldmark REQUIRED)
execute_process(
  COMMAND "${LDMARK_PROGRAM}" shims
  OUTPUT_VARIABLE LDMARK_SHIMS OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)

function(ldmark_link target)
  target_link_options(${target} PRIVATE "-B${LDMARK_SHIMS}")
  foreach(option IN LISTS ARGN)
    # -Wl would split a list at its commas.
    target_link_options(${target} PRIVATE "SHELL:-Xlinker '--ldmark-${option}'")
  endforeach()
endfunction()
