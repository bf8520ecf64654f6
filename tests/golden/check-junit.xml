<?xml version='1.0' encoding='us-ascii'?>
<testsuites>
  <testsuite name="pruner check" tests="4" failures="1" errors="1">
    <properties>
      <property name="config" value="" />
    </properties>
    <testcase classname="pruner.lost-kernel" name="lost.so _ZTS4BareILi1EE">
      <failure message="no image holds kernel Bare&lt;1&gt;. Link with -fsycl and the -fsycl-targets of the compile, and name archives by their paths. If you did, the target cannot run the kernel; `pruner audit --by kernel` on its object shows what the kernel requires.">no image holds kernel Bare&lt;1&gt;. Link with -fsycl and the -fsycl-targets of the compile, and name archives by their paths. If you did, the target cannot run the kernel; `pruner audit --by kernel` on its object shows what the kernel requires.</failure>
    </testcase>
    <testcase classname="pruner.empty-payload" name="plain.o spir64">
      <system-out>defines nothing for spir64. The source needs no device compile, so compile it without -fsycl and the other -fsycl options. If it includes sycl.hpp, add -isystem with the include directory next to the compiler's bin directory. It only slows a link without pruner.</system-out>
    </testcase>
    <testcase classname="pruner.not-checked" name="broken.o">
      <error message="empty file">empty file</error>
    </testcase>
    <testcase classname="pruner.clean" name="bare1.o" />
  </testsuite>
</testsuites>
