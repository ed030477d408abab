include("${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake")
talus_module(grammar PUBLIC talus_text PRIVATE xgrammar)
target_link_libraries(xgrammar INTERFACE $<LINK_ONLY:talus_grammar>)  # for xgrammar_log.cpp
