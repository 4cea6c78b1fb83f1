# What `cmake --install --component server` installs, the .deb that CPack makes of it, and the wheel's program.
include(GNUInstallDirs)
set(deploy ${PROJECT_SOURCE_DIR}/deploy)

# CUDA's libraries often lie where the loader does not look.
set_target_properties(lorafleet PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  # NVIDIA's wheels, for CUDA 13 and for CUDA 12.
  set_property(TARGET lorafleet PROPERTY INSTALL_RPATH
               $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cublas/lib $ORIGIN/../nvidia/nccl/lib)
  install(TARGETS lorafleet DESTINATION lorafleet_server COMPONENT wheel)
endif()
install(TARGETS lorafleet COMPONENT server)

# One text makes both units: lorafleet.service runs `serve`, and lorafleet@ROLE.service one role.
block()
  set(ROLE serve)
  configure_file(${deploy}/systemd/lorafleet.service.in lorafleet.service @ONLY)
  set(ROLE %i)
  configure_file(${deploy}/systemd/lorafleet.service.in lorafleet@.service @ONLY)
endblock()
install(FILES ${PROJECT_BINARY_DIR}/lorafleet.service ${PROJECT_BINARY_DIR}/lorafleet@.service
        DESTINATION lib/systemd/system COMPONENT server)
install(FILES ${deploy}/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME lorafleet.conf COMPONENT server)
install(FILES ${deploy}/systemd/lorafleet.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/lorafleet COMPONENT server)
install(DIRECTORY monitoring/ DESTINATION ${CMAKE_INSTALL_DATADIR}/lorafleet/monitoring COMPONENT server
        FILES_MATCHING PATTERN "*.yml" PATTERN "*.json" PATTERN __pycache__ EXCLUDE PATTERN grafana EXCLUDE)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT server)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright COMPONENT server)

# Only the package writes outside the prefix: dpkg keeps an edited file, which `cmake --install` would replace.
install(FILES ${deploy}/systemd/lorafleet.toml DESTINATION /etc/lorafleet COMPONENT debian EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} lorafleet server / ${PROJECT_BINARY_DIR} lorafleet debian /)
set(CPACK_MONOLITHIC_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The lorafleet project" CACHE STRING "The package's maintainer, as NAME <ADDRESS>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "server for many LoRA fine-tunes of one language model")
set(CPACK_PACKAGE_DESCRIPTION
    "Serves thousands of LoRA adapters through OpenAI's API, on one machine or as a\ncluster of gateways, a scheduler and workers.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# systemd provides the second alternative; the first keeps it out of containers.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${deploy}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
