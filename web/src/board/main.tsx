import "../shared/styles";
import "./board.css";
import { render } from "preact";
import { App } from "./App";
import { followLogs, reportActivity } from "./logs";

followLogs();
reportActivity();
render(<App />, document.body.appendChild(document.createElement("div")));
