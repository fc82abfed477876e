# The Debian packages and the RPMs, for CPack. `build` gives the rest in the environment, and runs it for each package.
set(CPACK_GENERATOR DEB RPM)
set(CPACK_PACKAGE_NAME $ENV{PACKAGE})
set(CPACK_PACKAGE_VERSION $ENV{VERSION})
set(CPACK_PACKAGE_CONTACT "The Muster contributors")
set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_PACKAGE_FILE_NAME $ENV{PACKAGE})
# CPACK_PACKAGING_INSTALL_PREFIX does not apply to a tree that is given in this way.
set(CPACK_INSTALLED_DIRECTORIES $ENV{TREE} /usr)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE "MIT OR Apache-2.0")
set(CPACK_RPM_USER_FILELIST "%license /usr/share/doc/${CPACK_PACKAGE_NAME}/copyright")
# The build host's tools may be of another architecture, and the providers' examples need no interpreter until used.
set(CPACK_RPM_PACKAGE_AUTOREQPROV no)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define __os_install_post %{nil}\n%define _build_id_links none")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib/systemd /usr/lib/systemd/system /usr/share/man /usr/share/man/man1 /usr/share/man/man8
    /usr/share/bash-completion /usr/share/bash-completion/completions)

if(CPACK_PACKAGE_NAME STREQUAL muster)
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Workload manager for a lab's cluster")
  set(CPACK_PACKAGE_DESCRIPTION "Muster runs batch and interactive jobs on a cluster, with Slurm's commands,
one configuration file and no other service. This package has the controller,
the node agent and the muster command. It can be installed beside Slurm.")

  string(REPLACE x86_64 amd64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE $ENV{ARCH})
  string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${CPACK_DEBIAN_PACKAGE_ARCHITECTURE})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= $ENV{GLIBC}), libhwloc15")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libpmix2, ca-certificates, squashfs-tools")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "muster-slurm, ipmitool, python3")
  file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/scripts/*)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION yes)

  set(CPACK_RPM_PACKAGE_ARCHITECTURE $ENV{ARCH})
  set(CPACK_RPM_PACKAGE_REQUIRES "glibc >= $ENV{GLIBC}, libhwloc.so.15()(64bit)")
  string(APPEND CPACK_RPM_SPEC_MORE_DEFINE "\nRecommends: pmix, ca-certificates, squashfs-tools")
  set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${CMAKE_CURRENT_LIST_DIR}/scripts/postinst)
  set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_LIST_DIR}/scripts/prerm)
  set(CPACK_RPM_POST_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_LIST_DIR}/scripts/postrm)
else()
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Slurm's command names for Muster")
  set(CPACK_PACKAGE_DESCRIPTION "sbatch, srun, squeue and the rest as links to muster, with their manual pages
and shell completions.")

  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "muster (= $ENV{VERSION})")
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS "slurm-client, slurm-smd-client, slurm-wlm-emulator")

  set(CPACK_RPM_PACKAGE_ARCHITECTURE noarch)
  set(CPACK_RPM_PACKAGE_REQUIRES "muster = $ENV{VERSION}")
  set(CPACK_RPM_PACKAGE_CONFLICTS "slurm, slurm-ohpc")
endif()
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
