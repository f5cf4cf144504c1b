# Shared by the scripts of all files, because gdb runs the commands of only one catchpoint that continues.
if $_isvoid($ldmark_files)
  set $ldmark_files = 0
  define ldmark_each_file
    set $ldmark_file = 0
    while $ldmark_file < $ldmark_files
      eval "set $ldmark_id = $ldmark_id_%d", $ldmark_file
      eval "ldmark_$arg0_%d", $ldmark_id
      set $ldmark_file = $ldmark_file + 1
    end
  end
  # Offers each entry of the loader's list, which starts (bias, name, dynamic section, next), to each file.
  define ldmark_scan
    set $ldmark_entry = ((unsigned long **) &_r_debug)[1]
    while $ldmark_entry
      set $ldmark_bias = $ldmark_entry[0]
      set $ldmark_dynamic = $ldmark_entry[2]
      ldmark_each_file try
      set $ldmark_entry = (unsigned long *) $ldmark_entry[3]
    end
  end
  define hook-run
    ldmark_each_file forget
  end
  catch load
  commands
    silent
    with language c -- ldmark_scan
    continue
  end
end
