// Package sdk tries rebound beneath real SDKs, against faulty local servers. Each
// recipe in docs/recipes.md is a function in an example file, and the tests call that
// function. It is apart from package bench because the SDKs are slow to compile.
package sdk
