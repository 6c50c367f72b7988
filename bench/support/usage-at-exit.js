// For `node --import`. Ends stderr with the CPU time and the peak memory of this process, without its children.
import { writeSync } from 'node:fs'

process.on('exit', () => writeSync(2, `\n${JSON.stringify(process.resourceUsage())}`))
