// The app with no code for the stop. Its contender starts it with `--import lameduck/register`.
import { createApp, listen } from './shared/app.js'

listen(createApp())
