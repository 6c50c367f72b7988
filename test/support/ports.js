// A port from the kernel's range could be taken by another test's connection before its server starts, or restarts.
export { unusedPort as freePort } from '../../dist/drill/replicas/ports.js'
