include("${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake")
add_subdirectory(regular)
add_subdirectory(schema)
talus_module(grammar PUBLIC talus_text PRIVATE talus_schema xgrammar EXCLUDE "/grammar/(regular|schema)/[^/]+$")
target_link_libraries(xgrammar INTERFACE $<LINK_ONLY:talus_grammar>)  # for its hooks
