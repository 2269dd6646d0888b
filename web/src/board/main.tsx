import "../shared/styles";
import "./board.css";
import { render } from "preact";
import { followHealth } from "../health/findings";
import { followCaptures } from "../profile/captures";
import { App } from "./App";
import { followLogs, reportActivity } from "./logs";

followLogs();
followCaptures();
followHealth();
reportActivity();
render(<App />, document.body.appendChild(document.createElement("div")));
