find_package(GTest REQUIRED)

add_library(baton_test_support INTERFACE)
target_link_libraries(baton_test_support INTERFACE baton baton_private GTest::gmock)

# Each folder's *_test.cpp files make one program, which needs no MPI start-up.
foreach(folder core checkpoint session coordinator)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(sources)
    add_executable(${folder}_test ${sources})
    target_link_libraries(${folder}_test PRIVATE baton_test_support GTest::gmock_main ZLIB::ZLIB)
    target_compile_definitions(${folder}_test PRIVATE
      BATON_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
    add_test(NAME ${folder} COMMAND ${folder}_test)
    set_tests_properties(${folder} PROPERTIES TIMEOUT 300)
  endif()
endforeach()
