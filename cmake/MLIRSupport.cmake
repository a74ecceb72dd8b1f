# Running mlir-tblgen, and linking MLIR without its shared libraries.

find_program(TLX_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
file(GLOB_RECURSE TLX_TABLES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.td)

# Generates include/tlx/<output> from include/tlx/<input>, and lists it in TLX_GENERATED.
function(tlx_tablegen input output)
  set(path ${PROJECT_BINARY_DIR}/include/tlx/${output})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path} DEPENDS ${TLX_TABLES}
    COMMAND ${TLX_TBLGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
            --write-if-changed ${PROJECT_SOURCE_DIR}/include/tlx/${input} -o ${path})
  set(TLX_GENERATED ${TLX_GENERATED} ${path} PARENT_SCOPE)
endfunction()

# Links the archives of the given libraries and all they need. Packaged MLIR targets depend on
# the shared libLLVM, which a wheel cannot carry, so that is replaced by its few parts in use.
function(tlx_link_statically target)
  set(pending ${ARGN} LLVMRemarks LLVMSupport)
  while(pending)
    list(POP_FRONT pending library)
    if(library IN_LIST seen OR NOT library MATCHES "^(MLIR|LLVM)." OR NOT TARGET ${library})
      continue()
    endif()
    list(APPEND seen ${library})
    list(APPEND archives $<TARGET_FILE:${library}>)
    get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
    list(APPEND pending ${needs})
  endwhile()
  find_package(Threads REQUIRED)
  target_link_libraries(${target} PRIVATE
    -Wl,--start-group ${archives} -Wl,--end-group Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc -Wl,--gc-sections)
endfunction()
